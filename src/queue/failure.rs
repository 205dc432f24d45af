//! How a handler says when to try again, and what a worker makes of its errors and panics.

use std::cell::Cell;
use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use tokio::task::JoinError;

use super::limits::YEAR;
use super::verdict::Verdict;
use crate::client::millis;
use crate::error::BoxError;

const MAX_REASON_SIZE: usize = 1024;

/// A chain of sources can be a loop.
const MAX_CAUSES: usize = 64;

#[derive(Clone, Copy)]
enum Request {
    GiveUp,
    TryLater(Duration),
}

thread_local! {
    /// The first request that was displayed on this thread.
    ///
    /// Downcasting misses a request inside `anyhow::Error`, `io::Error` and other wrappers that
    /// leave what they wrap out of their chain of sources. They all pass `Display` on.
    static DISPLAYED: Cell<Option<Request>> = const { Cell::new(None) };
}

impl Request {
    fn note(self) {
        DISPLAYED.set(DISPLAYED.get().or(Some(self)));
    }
}

/// A handler's error that has the job tried again after a pause, without using an attempt.
///
/// It also counts inside another error, as its source, its context or a part of its text. A job
/// with an ordering key keeps the jobs behind it waiting.
#[derive(Debug)]
pub struct TryLater(Duration);

impl TryLater {
    /// A `pause` of more than a year counts as a year.
    pub fn new(pause: Duration) -> Self {
        Self(pause.min(YEAR))
    }
}

impl fmt::Display for TryLater {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Request::TryLater(self.0).note();
        write!(f, "the job is to be tried again in {:?}", self.0)
    }
}

impl StdError for TryLater {}

/// A handler's error that makes the job a dead letter at once, whatever attempts are left.
///
/// It also counts inside another error, as its source, its context or a part of its text.
#[derive(Debug)]
pub struct GiveUp(BoxError);

impl GiveUp {
    /// `reason`, an error or text, is kept with the dead letter.
    pub fn new(reason: impl Into<BoxError>) -> Self {
        Self(reason.into())
    }
}

impl fmt::Display for GiveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Request::GiveUp.note();
        self.0.fmt(f)
    }
}

impl StdError for GiveUp {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source()
    }
}

/// The reason has the whole chain of causes. The outermost request in it is obeyed.
pub(super) fn failed(error: &(dyn StdError + 'static)) -> Verdict {
    DISPLAYED.set(None);
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |&error| error.source()).take(MAX_CAUSES) {
        let cause = cause.to_string();
        if text.is_empty() {
            text = cause;
        } else if !text.ends_with(&cause) && !text.contains(&format!(": {cause}")) {
            // Many errors have their sources in their own text.
            text.extend([": ", &cause]);
        }
    }
    match DISPLAYED.take() {
        Some(Request::GiveUp) => Verdict::Hopeless(reason(text)),
        Some(Request::TryLater(pause)) => Verdict::Postponed(millis(pause)),
        None => Verdict::Failed(reason(text)),
    }
}

pub(super) fn panicked(error: JoinError) -> Verdict {
    // Without a panic, the runtime is shutting down.
    let Ok(panic) = error.try_into_panic() else {
        return Verdict::Released;
    };
    let message = panic.downcast_ref::<String>().map(String::as_str);
    let message = message.or_else(|| panic.downcast_ref::<&str>().copied());
    let message = message.unwrap_or("no message");
    Verdict::Failed(reason(format!("the handler panicked: {message}")))
}

pub(super) fn reason(mut text: String) -> String {
    let end = (0..=MAX_REASON_SIZE).rfind(|&end| text.is_char_boundary(end));
    text.truncate(end.unwrap_or(0));
    text
}
