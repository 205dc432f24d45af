//! What the gate knows of the work that is being polled.
//!
//! It is a task-local value, so that a pattern has one way to run a call, and none past the gate.

use tokio::task::futures::TaskLocalFuture;

tokio::task_local! {
    static TURN: Turn;
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Turn {
    pub(crate) is_urgent: bool,
    /// The work is a batch of small requests, which has had its place in a window.
    pub(crate) is_admitted: bool,
    /// The size of the one large request that the work is for.
    pub(crate) large_size: usize,
}

impl Turn {
    pub(crate) fn current() -> Self {
        TURN.try_get().unwrap_or_default()
    }

    pub(super) fn of<F: Future>(self, work: F) -> TaskLocalFuture<Self, F> {
        TURN.scope(self, work)
    }
}

/// The commands of `work` go before their owner's others, and are never refused for overload.
///
/// It is for keeping or giving up what is held already, of which there is a bounded amount.
pub(crate) fn urgently<F: Future>(work: F) -> TaskLocalFuture<Turn, F> {
    let turn = Turn {
        is_urgent: true,
        ..Turn::default()
    };
    turn.of(work)
}
