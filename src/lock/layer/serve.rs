//! Holds a lease for one request, until its response ends.

use std::future::{pending, ready};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Request, Response};
use http_body::Body;
use tower_service::Service;

use crate::error::{BoxError, Error, Result};
use crate::lease::held::{Lease, LeaseGuard};
use crate::middleware::{
    BodyGuard, Holds, Protocol, ResponseBody, Retain, StallLimit, release_at_end,
};

/// What becomes of a request whose lease is lost.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnLoss {
    Cancel,
    Continue,
}

struct RequestGuard {
    guard: LeaseGuard,
    on_loss: OnLoss,
}

/// The outer error is the service's own, and the inner one is the loss of the lease.
pub(super) async fn serve<S, ReqBody, ResBody>(
    guard: LeaseGuard,
    on_loss: OnLoss,
    mut inner: S,
    mut request: Request<ReqBody>,
    max_stall: Duration,
) -> Result<Result<Response<ResponseBody<ResBody>>>, S::Error>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>, Future: Send, Error: Send> + Send,
    ReqBody: Send + 'static,
    ResBody: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let is_head = request.method() == Method::HEAD;
    let is_grpc = Protocol::of(request.headers()).is_grpc();
    let lease = Arc::clone(guard.lease());
    let retainer: Arc<dyn Retain> = match on_loss {
        OnLoss::Cancel => lease,
        OnLoss::Continue => Arc::new(IgnoringLoss(lease)),
    };
    Holds::add(request.extensions_mut(), retainer);
    let mut unanswered = None;
    crate::middleware::limit_stalls(request.body_mut(), || {
        let is_unanswered = Arc::downgrade(unanswered.insert(Arc::new(())));
        let lease = Arc::clone(guard.lease());
        // A gRPC method that reads on after it has answered is a conversation, with pauses.
        let is_waiting = move || !is_grpc || is_unanswered.strong_count() > 0;
        StallLimit {
            limit: max_stall,
            is_grpc,
            applies: Box::new(move || !lease.has_ended() && is_waiting()),
        }
    });
    let guard = RequestGuard { guard, on_loss };
    let handled = guard.while_held(inner.call(request)).await;
    drop(unanswered);
    match handled {
        Ok(Ok(response)) => Ok(release_at_end(guard, response, is_head, max_stall).await),
        Ok(Err(error)) => {
            // The service's own error is no success either, so a loss adds nothing.
            let _ = guard.release().await;
            Err(error)
        }
        Err(_) => Ok(Err(guard.guard.give_up().await)),
    }
}

impl BodyGuard for RequestGuard {
    async fn while_held<T>(&self, work: impl Future<Output = T> + Send) -> Result<T> {
        if self.on_loss == OnLoss::Continue {
            return Ok(work.await);
        }
        let lease = self.guard.lease();
        lease.while_held(work).await.ok_or_else(|| lease.loss())
    }

    async fn release(self) -> Result<()> {
        match self.guard.finish().await {
            Err(loss) if self.on_loss == OnLoss::Cancel => Err(loss),
            _ => Ok(()),
        }
    }
}

impl Retain for Lease {
    fn retain(self: Arc<Self>) -> BoxFuture<'static, Error> {
        let Ok(Some(guard)) = LeaseGuard::another(&self) else {
            return Box::pin(ready(self.loss()));
        };
        Box::pin(async move {
            guard.lease().while_held(pending::<()>()).await;
            guard.lease().loss()
        })
    }
}

struct IgnoringLoss(Arc<Lease>);

impl Retain for IgnoringLoss {
    fn retain(self: Arc<Self>) -> BoxFuture<'static, Error> {
        let guard = LeaseGuard::another(&self.0);
        Box::pin(async move {
            let _guard = guard;
            pending().await
        })
    }
}
