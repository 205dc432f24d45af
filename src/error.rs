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
    /// Redis did not answer before the deadline. The operation may have run.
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

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: Cow<'static, str>,
    source: Option<BoxError>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            source: None,
        }))
    }

    /// The text ends with the cause, because most logs print only the outermost error.
    pub(crate) fn caused_by(
        kind: ErrorKind,
        message: impl fmt::Display,
        source: impl Into<BoxError>,
    ) -> Self {
        let source = source.into();
        Self(Arc::new(Details {
            kind,
            message: format!("{message}: {source}").into(),
            source: Some(source),
        }))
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
