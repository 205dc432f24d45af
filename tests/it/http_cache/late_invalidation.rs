//! A change during an outage.

use super::rig::{Origin, Replica, layer};
use crate::support::{Backend, FaultProxy, Link, PATIENCE, eventually};

#[tokio::test]
async fn a_change_during_an_outage_is_invalidated_when_redis_is_back() {
    let (backend, origin) = (Backend::private().patient(), Origin::default());
    let proxy = FaultProxy::to(&backend).await;
    let redis = proxy.backend().connect().await;
    let writer = Replica::new(layer(&redis), origin.router()).await;
    let other = Replica::new(layer(&backend.connect().await), origin.router()).await;
    for (page, change) in [
        ("/price", "PUT /price"),
        ("/list?b=1&a=2", "DELETE /list?a=2&b=1"),
        (
            "/tea | x-tag: tea",
            "POST /sale | > cache-group-invalidation: \"tea\"",
        ),
    ] {
        eventually("the page is cached", async || other.hits(page).await).await;
        let old = other.text(page).await;
        proxy.set(Link::Cut);
        assert_eq!(writer.ask(change).await.status, 200);
        assert_eq!(other.text(page).await, old);

        proxy.set(Link::Healthy);
        assert_ne!(writer.text(page).await, old, "{change}");
        assert!(redis.shutdown(PATIENCE).await.is_complete());
        assert_ne!(other.text(page).await, old, "{change}");
    }
}
