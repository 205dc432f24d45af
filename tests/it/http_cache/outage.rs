//! Redis is down or full.

use redis_layers::OnFailure;

use super::rig::{Rig, status};
use crate::support::{Admin, Backend, eventually};

#[tokio::test]
async fn requests_pass_while_redis_is_down_and_are_cached_again_after() {
    let rig = Rig::on(Backend::private(), |layer| layer).await;
    rig.backend.server().kill();
    for request in ["/", "PUT /"] {
        let reply = rig.a.ask(request).await;
        assert_eq!(reply.status, 200);
        assert_eq!(status(&reply), "fwd=bypass; detail=unavailable");
    }
    assert!(
        rig.a
            .cache
            .invalidate_url("/")
            .await
            .unwrap_err()
            .is_outage()
    );
    rig.backend.server().restart().unwrap();
    eventually("the cache recovers", async || rig.a.hits("/").await).await;
}

#[tokio::test]
async fn a_refusing_layer_protects_the_origin() {
    let rig = Rig::on(Backend::private(), |layer| {
        layer.on_failure(OnFailure::Refuse)
    })
    .await;
    rig.backend.server().freeze();
    assert_eq!(rig.a.ask("/").await.status, 503);
    assert_eq!(rig.origin.calls(), 0);
    assert_eq!(rig.a.ask("PUT /").await.status, 503);
    assert_eq!(rig.origin.calls(), 1);
}

#[tokio::test]
async fn a_full_redis_still_hits_and_invalidates() {
    let rig = Rig::on(Backend::private().patient(), |layer| layer).await;
    rig.a.ask("/").await;
    rig.backend.run(("CONFIG", "SET", "maxmemory", "1"));
    assert!(rig.b.hits("/").await);
    assert_eq!(status(&rig.b.ask("PUT /").await), "fwd=method");
    assert_eq!(rig.b.text("/").await, "call 3");
    assert_eq!(rig.b.text("/").await, "call 4");
}
