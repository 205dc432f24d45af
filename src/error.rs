//! The crate's one error type.

use std::borrow::Cow;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

/// Any error, as loaders, codecs and job handlers return them.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the terms a caller acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, credential, permission or option is wrong. Trying again does not help.
    Config,
    /// An argument is not acceptable.
    InvalidInput,
    /// A value is over a stated size limit.
    TooLarge,
    /// Redis cannot be reached, or cannot serve at the moment.
    Unavailable,
    /// Redis did not answer in time. See [`Error::may_have_run`].
    TimedOut,
    /// Someone else holds what was asked for.
    Busy,
    /// What was held, such as a lock or a session, no longer is.
    Lost,
    /// A backlog is at its bound.
    Full,
    /// A value could not be encoded or decoded.
    Codec,
    /// Redis holds data in the format of a later release. It was left untouched.
    UnknownFormat,
    /// Redis refused a command, or gave an answer that makes no sense.
    Redis,
    /// The application's own loader, writer or body failed. See `source()`.
    Application,
}

/// The error of every fallible operation in this crate.
///
/// It is cheap to clone, and its text never holds a password, a token or a session ID.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: Cow<'static, str>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
    may_have_run: bool,
    is_tolerable: bool,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            source: None,
            may_have_run: matches!(kind, ErrorKind::TimedOut | ErrorKind::Redis),
            is_tolerable: true,
        }))
    }

    /// The text ends with the cause, because most logs print only the outermost error.
    pub(crate) fn caused_by(
        kind: ErrorKind,
        message: impl fmt::Display,
        source: impl Into<BoxError>,
    ) -> Self {
        let source = source.into();
        let mut error = Self::new(kind, format!("{message}: {source}"));
        let details = Arc::make_mut(&mut error.0);
        if let Some(Self(cause)) = source.downcast_ref() {
            (details.may_have_run, details.is_tolerable) = (cause.may_have_run, cause.is_tolerable);
        }
        details.source = Some(source.into());
        error
    }

    /// Refuses work, before anything is sent, because too much of its own kind is waiting.
    pub(crate) fn overload() -> Self {
        let message = "too many operations are already waiting for Redis; try again later";
        Self::new(ErrorKind::Unavailable, message).not_tolerated()
    }

    /// Marks a refusal of our own, past which no `on_failure` lets a request through.
    pub(crate) fn not_tolerated(mut self) -> Self {
        Arc::make_mut(&mut self.0).is_tolerable = false;
        self
    }

    pub(crate) fn with_may_have_run(mut self, may_have_run: bool) -> Self {
        if self.0.may_have_run != may_have_run {
            Arc::make_mut(&mut self.0).may_have_run = may_have_run;
        }
        self
    }

    /// For the failure of a step that followed one which failed with `earlier`.
    pub(crate) fn after(self, earlier: &Self) -> Self {
        let may_have_run = self.may_have_run() || earlier.may_have_run();
        self.with_may_have_run(may_have_run)
    }

    pub(crate) fn config(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn invalid_input(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// Holds no part of the reply, which may be users' data.
    pub(crate) fn unexpected_reply() -> Self {
        Self::new(
            ErrorKind::Redis,
            "Redis gave an unexpected reply; check that nothing else writes under this key prefix",
        )
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether Redis was [unavailable](ErrorKind::Unavailable) or
    /// [too slow](ErrorKind::TimedOut), so that a later attempt may succeed.
    pub fn is_outage(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::TimedOut)
    }

    /// Whether the operation may have taken effect in Redis, wholly or in part, or still may.
    ///
    /// It is false when nothing was sent, or when Redis refused before it changed anything. Such
    /// an operation can be repeated without counting or enqueueing anything twice.
    pub fn may_have_run(&self) -> bool {
        self.0.may_have_run
    }

    pub(crate) fn is_tolerable(&self) -> bool {
        self.0.is_tolerable
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("message", &self.0.message)
            .finish_non_exhaustive()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
