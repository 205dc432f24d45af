//! Two replicas of a service that counts its runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use redis_layers::Key;
use redis_layers::idempotency::IdempotencyLayer;
use tokio::sync::watch;

use crate::support::{Backend, Reply, Site, eventually};

type Respond = Arc<dyn Fn(u64, &Request) -> Response + Send + Sync>;

#[derive(Clone)]
pub(super) struct Orders {
    runs: Arc<AtomicU64>,
    is_held: watch::Sender<bool>,
    respond: Respond,
}

impl Orders {
    /// Answers with the number of the run.
    pub(super) fn new() -> Self {
        Self::answering(|run, _| run.to_string())
    }

    pub(super) fn answering<R: IntoResponse>(
        respond: impl Fn(u64, &Request) -> R + Send + Sync + 'static,
    ) -> Self {
        Self {
            runs: Arc::default(),
            is_held: watch::Sender::new(false),
            respond: Arc::new(move |run, request| respond(run, request).into_response()),
        }
    }

    pub(super) fn runs(&self) -> u64 {
        self.runs.load(SeqCst)
    }

    pub(super) async fn until_runs(&self, count: u64) {
        eventually("the handler runs", async || self.runs() == count).await;
    }

    /// While held, a run that has begun does not end.
    pub(super) fn hold(&self, is_held: bool) {
        self.is_held.send_replace(is_held);
    }

    pub(super) fn router(&self) -> Router {
        let orders = self.clone();
        Router::new().fallback(async move |request: Request| {
            let run = orders.runs.fetch_add(1, SeqCst) + 1;
            let mut is_held = orders.is_held.subscribe();
            drop(is_held.wait_for(|is_held| !is_held).await);
            (orders.respond)(run, &request)
        })
    }

    pub(super) async fn serve(
        &self,
        backend: &Backend,
        set_up: impl Fn(IdempotencyLayer) -> IdempotencyLayer,
    ) -> Site {
        let caller = Key::header("x-user").or(Key::global());
        let layer = IdempotencyLayer::new(&backend.connect().await, "orders", caller);
        Site::axum(self.router().layer(set_up(layer))).await
    }

    pub(super) async fn replicas(
        &self,
        set_up: impl Fn(IdempotencyLayer) -> IdempotencyLayer,
    ) -> (Backend, Site, Site) {
        let backend = Backend::shared();
        let a = self.serve(&backend, &set_up).await;
        let b = self.serve(&backend, &set_up).await;
        (backend, a, b)
    }
}

/// It borrows nothing, so it can be spawned.
pub(super) fn order(site: &Site, key: &str) -> impl Future<Output = Reply> + use<> {
    site.post("/orders").header("idempotency-key", key).send()
}

/// Repeats the order while it is refused as running or as unavailable.
pub(super) async fn settled(site: &Site, key: &str) -> Reply {
    let mut last = None;
    eventually("the key is settled", async || {
        let reply = last.insert(order(site, key).await);
        ![409, 503].contains(&reply.status.as_u16())
    })
    .await;
    last.unwrap()
}
