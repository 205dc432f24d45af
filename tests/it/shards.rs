//! Several shards behind one address, and hosts that are strict about scripts.

use std::time::Duration;

use redis_layers::cache::{Cache, LocalTier};
use redis_layers::lock::Locker;
use redis_layers::pubsub::Channel;
use redis_layers::rate_limit::RateLimiter;
use redis_layers::{ErrorKind, Quota, Redis};

use crate::support::{
    Admin, Backend, Log, StrictProxy, Twemproxy, eventually, join_all, try_join_all,
};

/// Fifty locks at once exclude a second holder, and fifty budgets admit one request each.
async fn assert_exact_under_concurrency(first: &Redis, second: &Redis) {
    let keys = Vec::from_iter((0..50).map(|key| key.to_string()));
    let (holder, rival) = (Locker::new(first, "l"), Locker::new(second, "l"));
    let held = try_join_all(keys.iter().map(|key| holder.try_lock(key))).await;
    let held = held.unwrap();
    for key in &keys {
        let refusal = rival.try_lock(key).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Busy, "{key}");
    }
    drop(held);

    let limiter = |redis, name| RateLimiter::new(redis, name, Quota::per_day(1));
    let (limiter, wider) = (limiter(first, "api"), limiter(first, "wide"));
    let checks = keys.iter().rev().cycle().take(475);
    let decisions = try_join_all(checks.map(|key| limiter.check(key))).await;
    let admitted = decisions.unwrap().into_iter().filter(|it| it.is_allowed());
    assert_eq!(admitted.count(), 50);

    // One decision over keys of two shards is still all or nothing.
    let other = RateLimiter::new(second, "api", Quota::per_day(1));
    for key in &keys {
        let both = wider.attempt("all").and(&other, key).check().await;
        assert!(!both.unwrap().is_allowed(), "{key}");
    }
    assert!(wider.check("all").await.unwrap().is_allowed());
}

#[tokio::test]
async fn a_proxy_that_routes_by_the_first_key_needs_no_option() {
    let proxy = Twemproxy::start();
    let backend = proxy.backend();
    assert_exact_under_concurrency(&backend.connect().await, &backend.connect().await).await;
    for shard in [0, 1] {
        assert!(proxy.shard(shard).query::<u64>("DBSIZE") > 10);
    }
}

#[tokio::test]
async fn shards_are_told_apart_without_info_and_from_a_lazy_start() {
    let proxy = Twemproxy::start();
    for shard in [0, 1] {
        proxy
            .shard(shard)
            .run(("ACL", "SETUSER", "default", "-info"));
    }
    let backend = proxy.backend();
    let lazy = backend.builder().connect_lazy(backend.url()).unwrap();
    assert_exact_under_concurrency(&lazy, &backend.connect().await).await;
}

#[tokio::test]
async fn a_cluster_that_hides_itself_needs_no_option() {
    let backend = Backend::private_with(&["--cluster-enabled", "yes"]).patient();
    let server = backend.server();
    server.run(("CLUSTER", "ADDSLOTS", Vec::from_iter(0..16_384)));
    let is_up = async || {
        server
            .query::<String>(("CLUSTER", "INFO"))
            .contains("state:ok")
    };
    eventually("the Cluster is up", is_up).await;
    server.run(("ACL", "SETUSER", "default", "-info", "-cluster"));
    assert_exact_under_concurrency(&backend.connect().await, &backend.connect().await).await;
}

#[tokio::test]
async fn the_first_refusal_ends_the_mixing_and_fails_no_request() {
    let log = Log::capture();
    let proxy = StrictProxy::to(&Backend::private().patient()).await;
    let backend = proxy.backend();
    let (first, second) = (backend.connect().await, backend.connect().await);
    proxy.shard();
    assert_exact_under_concurrency(&first, &second).await;
    assert_eq!(log.count("Redis has several shards"), 1);
}

#[tokio::test]
async fn the_setting_decides_in_place_of_the_probe() {
    for (setting, is_batched) in [(None, true), (Some(false), true), (Some(true), false)] {
        let backend = Backend::private().patient();
        let builder = backend.builder();
        let builder = setting.into_iter().fold(builder, |it, to| it.sharded(to));
        let redis = builder.connect(backend.url()).await.unwrap();
        assert_eq!(backend.calls("eval") > 0, setting.is_none());
        let limiter = RateLimiter::new(&redis, "api", Quota::per_day(1));
        let checks = join_all((0..100).map(|key| limiter.check(key.to_string()))).await;
        assert!(checks.into_iter().all(|it| it.unwrap().is_allowed()));
        assert_eq!(backend.calls("evalsha") < 50, is_batched, "{setting:?}");
    }
}

#[tokio::test]
async fn a_cache_announces_changes_where_its_scripts_may_not() {
    let proxy = StrictProxy::to(&Backend::private().patient()).await;
    let replica = async || {
        let ttl = Duration::from_secs(100_000);
        let cache = Cache::new(&proxy.backend().connect().await, "c", ttl).jitter(0.0);
        let tier = LocalTier::new(1 << 20).ttl(ttl);
        cache.local_tier(tier).tags(|_, _| vec!["all".into()])
    };
    let (writer, reader) = (replica().await, replica().await);
    let until_local = async |value: u32| {
        writer.set("k", &value).await.unwrap();
        eventually("the reader has a local copy", async || {
            let reads = proxy.backend().calls("mget");
            reader.get("k").await.unwrap() == Some(value) && proxy.backend().calls("mget") == reads
        })
        .await;
    };
    let is_gone = async || reader.get("k").await.unwrap().is_none();
    until_local(1).await;
    until_local(2).await;
    writer.invalidate("k").await.unwrap();
    eventually("the key is invalidated", is_gone).await;
    until_local(3).await;
    writer.invalidate_tag("all").await.unwrap();
    eventually("the tag is invalidated", is_gone).await;
    assert_eq!(StrictProxy::violations(proxy.backend()), [""; 0]);
}

#[tokio::test]
async fn a_host_without_subscriptions_is_named_once() {
    let log = Log::capture();
    let proxy = Twemproxy::start();
    let redis = proxy.backend().connect().await;
    let caches = ["a", "b"].map(|name| {
        Cache::new(&redis, name, Duration::from_secs(60)).local_tier(LocalTier::new(1 << 20))
    });
    for cache in &caches {
        cache.set("k", &1).await.unwrap();
        assert_eq!(cache.get("k").await.unwrap(), Some(1));
    }
    let warnings = || log.count("cannot subscribe");
    eventually("it is logged", async || warnings() > 0).await;
    assert_eq!(warnings(), 1);
}

#[tokio::test]
async fn publishing_through_a_proxy_that_lacks_it_is_refused_and_harms_nothing() {
    let proxy = Twemproxy::start();
    let channel = Channel::new(&proxy.backend().connect().await, "news");
    for message in 0..5 {
        let refusal = channel.publish(&message).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Config, "{refusal}");
    }
    assert_eq!(proxy.hang_ups("PUBLISH"), 2);
}
