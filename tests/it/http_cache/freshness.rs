//! What is stored, and for how long.

use std::collections::HashSet;
use std::time::Duration;

use redis_layers::cache::LocalTier;
use redis_layers::http_cache::CacheLayer;
use redis_layers::{ErrorKind, Redis};

use super::rig::{Origin, Replica, Rig, TTL, layer, status};
use crate::support::{Admin, Backend, eventually};

/// The seconds for which Redis keeps the entry of `path`.
fn kept_for(backend: &Backend, path: &str) -> i64 {
    let mut keys = backend.keys().into_iter();
    let entry = keys.find(|key| key.ends_with(&format!(":e:{path}:site.test")));
    backend.query(("TTL", entry.unwrap()))
}

#[tokio::test]
async fn a_response_from_one_replica_is_a_hit_on_another() {
    let rig = Rig::new().await;
    let miss = rig.a.ask("/ | > x-many: 1 | > x-many: 2").await;
    assert_eq!(status(&miss), "fwd=uri-miss; stored");
    assert_eq!(miss.header("age"), None);
    let hit = rig.b.ask("/").await;
    assert_eq!(hit.header("cache-status").unwrap(), "pages; hit");
    assert_eq!((hit.status, hit.text()), (miss.status, "call 1"));
    assert_eq!(hit.header("x-many").unwrap(), "1, 2");
    assert_eq!(hit.header("content-type"), miss.header("content-type"));
    assert!(hit.header("age").is_some());
}

#[tokio::test]
async fn the_status_and_the_handler_decide_what_is_stored() {
    let rig = Rig::new().await;
    let cases = [
        ("x-status: 204", true),
        ("x-status: 404", true),
        ("x-status: 202", false),
        ("x-status: 302", false),
        ("x-status: 500", false),
        ("x-status: 302 | > cache-control: max-age=600", true),
        ("> cache-control: No-Store", false),
        ("> cache-control: no-cache", false),
        ("> cache-control: max-age=0", false),
        (
            "> cache-control: max-age=600 | > cache-control: s-maxage=0",
            false,
        ),
        ("> cache-control: max-age=600 | > age: 600", false),
        ("> expires: Thu, 01 Jan 2015 00:00:00 GMT", false),
        ("> cdn-cache-control: no-store", true),
    ];
    for (index, (lines, is_stored)) in cases.into_iter().enumerate() {
        let request = format!("/{index} | {lines}");
        rig.a.ask(&request).await;
        assert_eq!(rig.b.hits(&request).await, is_stored, "{lines}");
    }
}

#[tokio::test]
async fn each_source_of_freshness_sets_its_ttl() {
    let rig = Rig::with(|layer| {
        let layer = layer.jitter(0.0).not_found_ttl(Duration::from_secs(100));
        let layer = layer
            .max_ttl(Duration::from_secs(5000))
            .revalidation_window(Duration::ZERO);
        layer
            .heuristic_freshness(Duration::from_secs(3000))
            .targeted_field("CDN-Cache-Control")
    })
    .await;
    let cases = [
        ("", 600),
        ("x-status: 404", 100),
        ("> cache-control: max-age=2000", 2000),
        ("> cache-control: max-age=2000 | > age: 500", 1500),
        ("> cache-control: max-age=99999999999", 5000),
        (
            "> cache-control: no-store | > cdn-cache-control: max-age=900",
            900,
        ),
        ("> last-modified: Thu, 01 Jan 2015 00:00:00 GMT", 3000),
    ];
    for (index, (lines, expected)) in cases.into_iter().enumerate() {
        rig.a.ask(&format!("/{index} | {lines}")).await;
        let kept = kept_for(&rig.backend, &format!("/{index}"));
        assert!(
            (expected - 40..=expected).contains(&kept),
            "{lines}: {kept}"
        );
    }
}

#[tokio::test]
async fn ttls_are_jittered_and_a_404_is_brief() {
    let rig = Rig::new().await;
    let mut periods = HashSet::new();
    for index in 0..12 {
        rig.a.ask(&format!("/{index}")).await;
        periods.insert(kept_for(&rig.backend, &format!("/{index}")));
    }
    assert!(periods.len() > 4, "{periods:?}");
    assert!(periods.iter().all(|kept| (500..=600).contains(kept)));
    rig.a.ask("/absent | x-status: 404").await;
    assert!(kept_for(&rig.backend, "/absent") <= 10);
}

#[tokio::test]
async fn a_response_ages_and_expires() {
    let rig = Rig::new().await;
    rig.a.ask("/old | > age: 100").await;
    rig.a.ask("/brief | > cache-control: max-age=1").await;
    eventually("it expires", async || {
        rig.b.text("/brief").await == "call 3"
    })
    .await;
    eventually("its age grows", async || {
        let age: u64 = rig
            .b
            .ask("/old")
            .await
            .header("age")
            .unwrap()
            .parse()
            .unwrap();
        (101..200).contains(&age)
    })
    .await;
}

#[tokio::test]
async fn a_client_is_obeyed_only_on_request() {
    let deaf = Rig::new().await;
    deaf.a.ask("/").await;
    assert!(deaf.a.hits("/ | cache-control: no-cache").await);

    let rig = Rig::with(|layer| layer.obey_clients(true)).await;
    assert_eq!(
        rig.a.ask("/ | cache-control: only-if-cached").await.status,
        504
    );
    assert_eq!(rig.a.text("/ | cache-control: no-store").await, "call 1");
    assert_eq!(rig.a.text("/").await, "call 2");
    let reloaded = rig.a.ask("/ | pragma: no-cache").await;
    assert_eq!(status(&reloaded), "fwd=request; stored");
    assert_eq!(
        rig.b.text("/ | cache-control: only-if-cached").await,
        "call 3"
    );
    assert_eq!(
        rig.b.text("/ | cache-control: min-fresh=9999").await,
        "call 4"
    );
}

#[tokio::test]
async fn headers_about_one_request_are_not_replayed() {
    let rig = Rig::with(|layer| layer.omit_header("X-Served-By")).await;
    let names = [
        "ratelimit",
        "ratelimit-policy",
        "x-ratelimit-remaining",
        "x-request-id",
        "x-served-by",
    ];
    let lines = names.map(|name| format!(" | > {name}: 1")).concat();
    let (miss, hit) = (rig.a.ask(&format!("/{lines}")).await, rig.b.ask("/").await);
    assert_eq!(status(&hit), "hit");
    for name in names {
        assert_eq!(
            (miss.header(name), hit.header(name)),
            (Some("1".into()), None)
        );
    }
}

#[tokio::test]
async fn a_hit_costs_one_round_trip_or_none() {
    let backend = Backend::private().patient();
    let rig = Rig::on(backend.clone(), |layer| layer).await;
    rig.a.ask("/").await;
    assert!(rig.a.hits("/").await);
    let scripts = backend.calls("evalsha");
    let reads = backend.calls("mget");
    assert!(rig.a.hits("/").await);
    assert!(backend.calls("evalsha") <= scripts + 1);
    assert_eq!(backend.calls("mget"), reads + 1);

    let layer = layer(&backend.connect().await).local_tier(LocalTier::new(1 << 20));
    let local = Replica::new(layer, rig.origin.router()).await;
    eventually("a hit reads nothing", async || {
        let reads = backend.calls("mget");
        local.hits("/").await && backend.calls("mget") == reads
    })
    .await;
}

#[tokio::test]
async fn extreme_options_and_odd_names_work() {
    let redis = Backend::shared().connect().await;
    let layer = CacheLayer::new(&redis, "caf\u{e9} \"1\"", Duration::MAX)
        .stale_if_error(Duration::MAX)
        .stale_while_revalidate(Duration::MAX)
        .max_wait(Duration::MAX)
        .ignore_headers(["x-reply"])
        .max_response_size(usize::MAX);
    let replica = Replica::new(layer, Origin::default().router()).await;
    replica.ask("/ | > age: 99999999999999999999999").await;
    let hit = replica.ask("/").await;
    assert_eq!(
        hit.header("cache-status").unwrap(),
        "\"caf%C3%A9 %221%22\"; hit"
    );
    assert_eq!(hit.header("age").unwrap(), "2147483648");
}

#[tokio::test]
async fn a_wrong_option_is_named() {
    let redis: Redis = Backend::shared().connect().await;
    let cases = [
        (layer(&redis).jitter(1.5), "jitter"),
        (layer(&redis).lease(Duration::ZERO), "lease"),
        (layer(&redis).omit_header("a b"), "omit_header"),
        (layer(&redis).targeted_field(""), "targeted_field"),
    ];
    for (layer, option) in cases {
        let error = layer.clone().validate().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(option), "{error}");
        let replica = Replica::new(layer, Origin::default().router()).await;
        assert_eq!(replica.ask("/").await.status, 500);
        assert_eq!(
            replica.cache.clear().await.unwrap_err().kind(),
            ErrorKind::Config
        );
    }
    assert!(CacheLayer::new(&redis, "pages", TTL).validate().is_ok());
}
