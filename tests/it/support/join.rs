//! The usual joins over boxed futures. Each type of future would otherwise add 40 KB of code to compile.

use futures_util::FutureExt;
use futures_util::future::{self, JoinAll, LocalBoxFuture, TryJoinAll};

pub(crate) fn join_all<'a, F: Future + 'a>(
    futures: impl IntoIterator<Item = F>,
) -> JoinAll<LocalBoxFuture<'a, F::Output>> {
    future::join_all(boxed(futures))
}

pub(crate) fn try_join_all<'a, T, E, F: Future<Output = Result<T, E>> + 'a>(
    futures: impl IntoIterator<Item = F>,
) -> TryJoinAll<LocalBoxFuture<'a, Result<T, E>>> {
    future::try_join_all(boxed(futures))
}

fn boxed<'a, F: Future + 'a>(
    futures: impl IntoIterator<Item = F>,
) -> Vec<LocalBoxFuture<'a, F::Output>> {
    let mut boxed = Vec::new();
    for future in futures {
        boxed.push(future.boxed_local());
    }
    boxed
}
