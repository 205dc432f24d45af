//! Large and hot entries.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use redis_layers::cache::Cache;
use redis_layers::{CacheLayer, ErrorKind, Redis};

use super::bystanders::request;
use super::{Bystanders, KIB, Raw};
use crate::support::{Admin, Backend, FaultProxy, Link, PATIENCE, join_all, try_join_all};

const HOUR: Duration = Duration::from_secs(3600);

/// A page of `size` bytes for each language, and how often it was rendered.
fn pages(redis: &Redis, size: usize) -> (Router, Arc<AtomicUsize>) {
    let renders = Arc::<AtomicUsize>::default();
    let counter = Arc::clone(&renders);
    let page = move |headers: HeaderMap| async move {
        counter.fetch_add(1, SeqCst);
        let language = headers["accept-language"].as_bytes()[0];
        ([("vary", "accept-language")], vec![language; size])
    };
    let layer = CacheLayer::new(redis, "pages", HOUR);
    (Router::new().route("/", get(page)).layer(layer), renders)
}

async fn fetch(app: &Router, variant: usize, size: usize) {
    let language = char::from(b'a' + variant as u8).to_string();
    let (status, _, body) = request(app, "GET", "/", ("accept-language", &language)).await;
    assert_eq!((status.as_u16(), body.len()), (200, size));
    assert_eq!([body[0], body[size - 1]], [language.as_bytes()[0]; 2]);
}

fn blobs(redis: &Redis) -> Cache<Vec<u8>> {
    Cache::with_codec(redis, "blobs", HOUR, Raw).max_value_size(8 << 20)
}

#[tokio::test]
async fn a_hot_large_entry_always_hits() {
    for (size, variants) in [(900 * KIB, 1), (60 * KIB, 16), (200 * KIB, 16)] {
        let backend = Backend::private();
        let redis = backend.connect().await;
        let (bystanders, (app, renders)) = (Bystanders::on(&redis).await, pages(&redis, size));
        for variant in 0..variants {
            fetch(&app, variant, size).await;
        }
        // A replica that has never seen the entry.
        let (app, more_renders) = pages(&redis, size);
        let clients = (0..256).map(async |client| {
            for _ in 0..4 {
                fetch(&app, client % variants, size).await;
            }
        });
        bystanders.beside(join_all(clients)).await;
        let renders = [renders, more_renders].map(|count| count.load(SeqCst));
        assert_eq!(renders, [variants, 0]);
        let peak: usize = backend.info("used_memory_peak").unwrap();
        assert!(peak < 48 << 20, "Redis grew to {peak} bytes");
    }
}

#[tokio::test]
async fn many_large_entries_are_not_fetched_all_at_once() {
    let backend = Backend::private();
    let redis = backend.connect().await;
    let bystanders = Bystanders::on(&redis).await;
    let keys = Vec::from_iter((0..128_u8).map(|key| (key.to_string(), vec![key; 500 * KIB])));
    let writer = blobs(&redis);
    let sets = keys.iter().map(|(key, value)| writer.set(key, value));
    bystanders.beside(try_join_all(sets)).await.unwrap();

    let reader = blobs(&redis);
    let gets = keys.iter().map(async |(key, value)| {
        assert!(reader.get(key).await.unwrap().as_ref() == Some(value));
    });
    bystanders.beside(join_all(gets)).await;
    let [peak, used] = ["used_memory_peak", "used_memory"].map(|it| backend.info::<u64>(it));
    assert!(
        peak.unwrap() < used.unwrap() + (24 << 20),
        "{peak:?}, {used:?}"
    );
}

#[tokio::test]
async fn a_value_that_takes_longer_than_the_timeout_crosses_a_slow_link() {
    let proxy = FaultProxy::to(&Backend::private()).await;
    let redis = proxy.backend().connect().await;
    let bystanders = Bystanders::on(&redis).await;
    proxy.set(Link::Throttled { megabits: 100 });
    let (cache, value) = (blobs(&redis), vec![7; 8 << 20]);
    bystanders.beside(cache.set("k", &value)).await.unwrap();
    let read = bystanders.beside(blobs(&redis).get("k")).await;
    assert!(read.unwrap() == Some(value));
}

#[tokio::test]
async fn a_read_after_an_invalidation_shares_no_earlier_read() {
    let proxy = FaultProxy::to(&Backend::private().patient()).await;
    let cache = blobs(&proxy.backend().connect().await);
    let direct = proxy.backend().through(proxy.backend().server().url());
    let other_replica = blobs(&direct.connect().await);
    cache.set("k", &vec![1; 500 * KIB]).await.unwrap();
    cache.get("k").await.unwrap();

    proxy.set(Link::HoldingReplies);
    let reads_before = direct.calls("mget");
    let later = async {
        let has_read = async || direct.calls("mget") > reads_before;
        crate::support::eventually("the first read has run", has_read).await;
        other_replica.invalidate("k").await.unwrap();
        tokio::join!(cache.get("k"), async { proxy.set(Link::Healthy) }).0
    };
    let (_, later) = tokio::join!(cache.get("k"), later);
    assert_eq!(later.unwrap(), None);
}

#[tokio::test]
async fn a_caller_that_is_not_being_polled_holds_up_nobody() {
    let cache = blobs(&Backend::shared().connect().await);
    let value = vec![1; 3 << 20];
    for key in ["a", "b"] {
        cache.set(key, &value).await.unwrap();
        cache.get(key).await.unwrap();
    }
    // While the loop's body runs, the stream's other reads are begun and not polled.
    let keys = futures_util::stream::iter(["a", "b", "a", "b"]);
    let mut reads = keys.map(|key| cache.get(key)).buffered(4);
    while let Some(read) = reads.next().await {
        let both = async { tokio::join!(cache.get("a"), cache.get("b")) };
        let (a, b) = tokio::time::timeout(PATIENCE, both).await.unwrap();
        assert!([read, a, b].map(|it| it.unwrap().as_ref() == Some(&value)) == [true; 3]);
    }
}

#[tokio::test]
async fn a_large_value_obeys_tags_and_leaves_no_upload_behind() {
    let backend = Backend::shared();
    let cache = blobs(&backend.connect().await).tags(|_, _| vec!["all".into()]);
    let value = vec![3; 300 * KIB];
    let load = |value: Vec<u8>| async move || Ok::<_, std::io::Error>(Some(value));
    cache.get_or_load("k", load(value.clone())).await.unwrap();
    assert!(blobs(&backend.connect().await).get("k").await.unwrap() == Some(value.clone()));
    cache.invalidate_tag("all").await.unwrap();
    assert_eq!(cache.get("k").await.unwrap(), None);

    // An invalidation during the load still wins.
    let invalidating = cache.clone();
    let overtaken = async move || invalidating.invalidate("k").await.map(|()| Some(value));
    cache.get_or_load("k", overtaken).await.unwrap();
    assert_eq!(cache.get("k").await.unwrap(), None);
    assert!(!backend.keys().iter().any(|key| key.contains(":u:")));
}

#[tokio::test]
async fn the_most_tags_fit_beside_the_one_for_a_url_in_another_form() {
    let redis = Backend::shared().connect().await;
    let groups = Vec::from_iter((0..64).map(|tag| format!("\"{tag}\""))).join(", ");
    let app = Router::new().route("/", get([("cache-groups", groups)]));
    let app = app.layer(CacheLayer::new(&redis, "pages", HOUR));
    request(&app, "GET", "/?b=1&a=2", ("a", "")).await;
    let (_, headers, _) = request(&app, "GET", "/?b=1&a=2", ("a", "")).await;
    assert!(headers["cache-status"].to_str().unwrap().contains("; hit"));
}

#[tokio::test]
async fn a_flood_of_reads_sends_no_cached_key_to_the_source() {
    let backend = Backend::private().patient();
    let cache = Cache::<u8>::new(&backend.connect().await, "flags", HOUR);
    cache.set("k", &1).await.unwrap();
    // All of them are polled before Redis can answer the first.
    let mut flood = Vec::from_iter((0..128).map(|_| Box::pin(cache.get_many(["k"; 512]))));
    flood
        .iter_mut()
        .for_each(|read| assert!(read.now_or_never().is_none()));
    let load = async || Ok::<_, std::convert::Infallible>(Some(2));
    let refused = cache.get_or_load("k", load).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unavailable);
    try_join_all(flood).await.unwrap();
    assert_eq!(cache.get_or_load("k", load).await.unwrap(), Some(1));
}
