//! What a worker gives its jobs to: a tower service, or an async function.

use std::task::{Context, Poll};

use tower_service::Service;

use self::sealed::{Function, IntoService};
use super::job::Job;

/// What [`Worker::run`](super::Worker::run) takes: a `Service<Job<T>>`, or an async function of a
/// [`Job<T>`]. Its error is any that converts into a [`BoxError`](crate::BoxError), as `anyhow::Error` does.
///
/// `S` is the service that it stands for, and is always inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot handle the jobs of this queue",
    note = "a handler is a `Service<Job<{T}>>`, or an async function from `Job<{T}>` to a `Result`"
)]
pub trait Handler<T, S>: IntoService<T, S> {}

impl<T, S, H: IntoService<T, S>> Handler<T, S> for H {}

mod sealed {
    // With an associated type for `S`, the compiler could not prove a worker's future `Send`.
    pub trait IntoService<T, S> {
        const IS_ALWAYS_READY: bool;

        fn into_service(self) -> S;
    }

    #[derive(Debug)]
    pub struct Function<H>(pub(super) H);
}

impl<T, S: Service<Job<T>>> IntoService<T, S> for S {
    const IS_ALWAYS_READY: bool = false;

    fn into_service(self) -> Self {
        self
    }
}

impl<T, H: FnMut(Job<T>) -> F, F> IntoService<T, Function<H>> for H {
    const IS_ALWAYS_READY: bool = true;

    fn into_service(self) -> Function<H> {
        Function(self)
    }
}

impl<T, H, F, E> Service<Job<T>> for Function<H>
where
    H: FnMut(Job<T>) -> F,
    F: Future<Output = Result<(), E>>,
{
    type Response = ();
    type Error = E;
    type Future = F;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, job: Job<T>) -> F {
        (self.0)(job)
    }
}
