//! Purges, unsafe methods, and their races with responses that are being made.

use std::time::Duration;

use axum::Router;
use axum::routing::{get, post};
use redis_layers::ErrorKind;
use redis_layers::cache::LocalTier;
use redis_layers::http_cache::ResponseCache;

use super::rig::{Origin, Replica, Rig, layer};
use crate::support::{Admin, Backend, Site, eventually};

#[derive(Clone, Copy, Debug)]
enum Purge {
    Url,
    Tag,
    Everything,
    Write,
}

impl Purge {
    const ALL: [Self; 4] = [Self::Url, Self::Tag, Self::Everything, Self::Write];

    /// Removes `/page`, which is tagged `t`.
    async fn on(self, replica: &Replica) {
        match self {
            Self::Url => replica.cache.invalidate_url("/page").await.unwrap(),
            Self::Tag => replica.cache.invalidate_tag("t").await.unwrap(),
            Self::Everything => replica.cache.clear().await.unwrap(),
            Self::Write => assert_eq!(replica.ask("PUT /page").await.status, 200),
        }
    }
}

#[tokio::test]
async fn a_purge_reaches_every_host_and_variant_and_nothing_else() {
    for purge in Purge::ALL {
        let rig = Rig::new().await;
        let requests = ["x-kind: a", "x-kind: b", "host: other.test:81"]
            .map(|line| format!("/page | x-tag: t | > vary: x-kind | {line}"));
        for request in &requests {
            rig.a.ask(request).await;
        }
        rig.a.ask("/page?2 | x-tag: other").await;
        purge.on(&rig.b).await;
        for request in &requests {
            assert!(!rig.a.hits(request).await, "{purge:?} {request}");
        }
        assert_eq!(
            rig.a.hits("/page?2").await,
            !matches!(purge, Purge::Everything)
        );
    }
}

#[tokio::test]
async fn a_response_begun_before_a_purge_is_not_stored() {
    for purge in Purge::ALL {
        let rig = Rig::with(|layer| layer.local_tier(LocalTier::new(1 << 20))).await;
        let slow = rig.a.spawn("/page | x-tag: t | x-hold: 1");
        rig.origin.until_called(1).await;
        purge.on(&rig.b).await;
        let later = rig.crowd(1, "/page").await;
        rig.origin.release();
        assert_eq!(slow.await.unwrap().text(), "call 1");
        for reply in later.into_iter().chain([rig.a.spawn("/page")]) {
            assert_ne!(reply.await.unwrap().text(), "call 1", "{purge:?}");
        }
    }
}

#[tokio::test]
async fn a_background_refresh_begun_before_a_purge_is_not_stored() {
    for purge in Purge::ALL {
        let rig = Rig::with(|layer| layer.stale_while_revalidate(Duration::from_secs(600))).await;
        rig.a
            .ask("/page | x-tag: t | > age: 20 | > cache-control: max-age=10")
            .await;
        assert_eq!(rig.a.text("/page | x-tag: t | x-hold: 1").await, "call 1");
        rig.origin.until_called(2).await;
        purge.on(&rig.b).await;
        rig.origin.release();
        let is_filling = || rig.backend.keys().iter().any(|key| key.contains("}:f:"));
        eventually("the refresh ends", async || !is_filling()).await;
        assert!(!rig.a.hits("/page").await, "{purge:?}");
    }
}

#[tokio::test]
async fn a_purge_reaches_local_tiers() {
    for purge in Purge::ALL {
        let rig = Rig::with(|layer| layer.local_tier(LocalTier::new(1 << 20))).await;
        for replica in [&rig.a, &rig.b].repeat(5) {
            assert_eq!(replica.text("/page | x-tag: t").await, "call 1");
        }
        purge.on(&rig.a).await;
        assert_ne!(rig.a.text("/page").await, "call 1", "{purge:?}");
        eventually("the push arrives", async || {
            rig.b.text("/page").await != "call 1"
        })
        .await;
    }
}

#[tokio::test]
async fn a_successful_write_invalidates_what_it_names() {
    let rig = Rig::new().await;
    let cases = [
        ("DELETE /items/7", true),
        ("PATCH /items/007 | x-status: 303", true),
        ("PUT /items/7 | x-status: 409", false),
        ("PUT /items/7 | x-skip: 1", true),
        ("POST /items | > location: /items/7#top", true),
        ("POST /items | > location: https://SITE.test/items/7", true),
        ("POST /items | > location: //other.test/items/7", false),
        ("POST /items/ | > content-location: 7", true),
        ("POST /a/b/c | > location: ../../items/7", true),
        (
            "POST /x | > cache-group-invalidation: \"other\", \"items\"",
            true,
        ),
        ("/y | > cache-group-invalidation: \"items\"", false),
    ];
    let item = "/items/7 | > cache-groups: \"shop\", \"items\"";
    rig.a.ask(item).await;
    for (write, invalidates) in cases {
        rig.b.ask(write).await;
        assert_eq!(rig.a.hits(item).await, !invalidates, "{write}");
    }
    rig.b.cache.invalidate_tags(["shop"]).await.unwrap();
    assert!(!rig.a.hits(item).await);
}

#[tokio::test]
async fn a_write_whose_client_left_invalidates() {
    let rig = Rig::new().await;
    rig.a.ask("/").await;
    let write = rig.b.spawn("PUT / | x-hold: 1");
    rig.origin.until_called(2).await;
    write.abort();
    eventually("it is invalidated", async || !rig.a.hits("/").await).await;
}

#[tokio::test]
async fn a_handler_can_extract_the_cache() {
    let purge = async |cache: ResponseCache, url: String| cache.invalidate_url(url).await;
    let router = Origin::default().router().route("/purge", post(purge));
    let replica = Replica::new(layer(&Backend::shared().connect().await), router).await;
    let purged =
        async |url: &'static str| replica.site.post("/purge").body(url).send().await.status;
    replica.ask("/caf%C3%A9?a=1").await;
    assert_eq!(purged("https://site.test/caf%c3%a9?a=1").await, 200);
    assert!(!replica.hits("/caf%C3%A9?a=1").await);
    assert_eq!(purged("no url").await, 400);
    let error = replica.cache.invalidate_url("page").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);

    let bare = Site::axum(Router::new().route("/", get(async |_: ResponseCache| ()))).await;
    assert!(bare.get("/").send().await.text().contains("CacheLayer"));
}

#[tokio::test]
async fn a_response_with_too_many_tags_is_served_and_not_stored() {
    let rig = Rig::new().await;
    let tags: String = (0..65).map(|tag| format!(" | x-tag: {tag}")).collect();
    assert_eq!(rig.a.text(&format!("/{tags}")).await, "call 1");
    assert!(!rig.a.hits("/").await);
}

#[tokio::test]
async fn tag_bookkeeping_expires_and_untagged_entries_have_none() {
    let rig = Rig::with(|layer| layer.lease(Duration::from_secs(1))).await;
    let tag_keys = || -> Vec<String> {
        rig.backend
            .keys()
            .into_iter()
            .filter(|key| key.contains("}:t:"))
            .collect()
    };
    rig.a.ask("/untagged").await;
    assert!(tag_keys().is_empty());
    rig.a.ask("/kept | x-tag: kept").await;
    assert_eq!(tag_keys().len(), 1);
    rig.a
        .ask("/brief | x-tag: brief | > cache-control: max-age=1")
        .await;
    eventually("the tag expires", async || tag_keys().len() == 1).await;
    for key in rig.backend.keys() {
        assert_ne!(rig.backend.query::<i64>(("PTTL", &key)), -1, "{key}");
    }
}
