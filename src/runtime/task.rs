//! Handles to a spawned task, wherever it runs.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, BoxFuture, abortable};
use tokio::sync::oneshot;

use super::home::Home;
use crate::error::{Error, ErrorKind, Result};

/// Gives the task's output. If this is dropped, the task goes on.
pub(crate) struct Task<T> {
    output: oneshot::Receiver<T>,
    abort: AbortHandle,
}

/// The same, except that dropping it cancels the task.
#[must_use = "dropping it cancels the task"]
pub(crate) struct OwnedTask<T>(Task<T>);

impl Home {
    /// Takes a box, so that this is compiled once for each output, not for each caller.
    pub(crate) fn spawn<T: Send + 'static>(&self, work: BoxFuture<'static, T>) -> Task<T> {
        let ((sender, output), (work, abort)) = (oneshot::channel(), abortable(work));
        let telling = work.map(|ended| drop(ended.map(|output| sender.send(output))));
        self.run(telling.boxed());
        Task { output, abort }
    }
}

impl<T> Task<T> {
    pub(crate) fn owned(self) -> OwnedTask<T> {
        OwnedTask(self)
    }
}

impl<T> OwnedTask<T> {
    pub(crate) fn abort(&self) {
        self.0.abort.abort();
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.output.poll_unpin(cx).map_err(|_| {
            let message = "a background task panicked, or its runtime has ended";
            Error::new(ErrorKind::Unavailable, message).with_may_have_run(true)
        })
    }
}

impl<T> Future for OwnedTask<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.poll_unpin(cx)
    }
}

impl<T> Drop for OwnedTask<T> {
    fn drop(&mut self) {
        self.abort();
    }
}
