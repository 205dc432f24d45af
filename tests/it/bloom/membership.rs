//! What the filter answers.

use redis_layers::ErrorKind;
use redis_layers::bloom::BloomFilter;

use super::{admitted, build, items, small_filter};
use crate::support::{Admin, Backend};

#[tokio::test]
async fn a_full_filter_has_no_false_negative_and_keeps_its_error_rate() {
    let backend = Backend::shared();
    let filter = |redis| BloomFilter::new(&redis, "items", 100_000, 0.01).unwrap();
    let (one, other) = (
        filter(backend.connect().await),
        filter(backend.connect().await),
    );
    build(&one, 0..80_000).await;
    one.insert_many(items(80_000..100_000)).await.unwrap();

    assert_eq!(admitted(&other, 0..100_000).await, 100_000);
    let mistaken = admitted(&other, 100_000..150_000).await;
    println!("{mistaken} false positives in 50,000");
    assert!(mistaken < 750, "{mistaken} of 50,000");
    let bytes = backend
        .keys()
        .into_iter()
        .map(|key| backend.query::<u64>(("STRLEN", key)));
    // The theoretical least is 119,814.
    assert!(bytes.sum::<u64>() < 125_000);
}

#[tokio::test]
async fn answers_come_in_order_for_any_bytes() {
    let filter = small_filter(&Backend::shared().connect().await);
    build(&filter, 0..0).await;
    let long = vec![b'x'; 1 << 16];
    let present: [&[u8]; 3] = [b"", b"\0\xff{a}\r\n", &long];
    for item in present {
        assert!(!filter.might_contain(item).await.unwrap());
        filter.insert(item).await.unwrap();
    }
    let asked = [b"\0", present[0], present[1], &long[1..], present[2]];
    let answers = filter.might_contain_many(asked).await.unwrap();
    assert_eq!(answers, [false, true, true, false, true]);
    assert_eq!(admitted(&filter, 0..0).await, 0);
}

#[tokio::test]
async fn a_filter_that_was_never_built_rules_nothing_out() {
    let backend = Backend::shared();
    let filter = small_filter(&backend.connect().await);
    filter.insert_many(items(0..100)).await.unwrap();

    assert!(!filter.is_built().await.unwrap());
    assert_eq!(admitted(&filter, 100..200).await, 100);
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn an_evicted_shard_denies_nothing_even_after_new_inserts() {
    let backend = Backend::shared();
    let filter = small_filter(&backend.connect().await);
    build(&filter, 0..500).await;
    assert!(filter.is_built().await.unwrap());

    backend.run(("DEL", &backend.keys()[7]));
    filter.insert_many(items(500..1000)).await.unwrap();

    assert!(!filter.is_built().await.unwrap());
    assert_eq!(admitted(&filter, 0..1000).await, 1000);
    assert!((1..200).contains(&admitted(&filter, 1000..2000).await));
}

#[tokio::test]
async fn a_full_server_refuses_inserts_and_still_answers() {
    let backend = Backend::private().patient();
    let filter = small_filter(&backend.connect().await);
    build(&filter, 0..10).await;
    backend.run(("CONFIG", "SET", "maxmemory", 1));

    let (inserted, known) =
        tokio::join!(filter.insert_many(items(10..20)), admitted(&filter, 0..20));
    assert_eq!(inserted.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(known, 10);
}

#[tokio::test]
async fn impossible_sizes_are_refused() {
    let redis = Backend::shared().connect().await;
    for (capacity, rate, cause) in [
        (0, 0.01, "capacity"),
        (10, 0.0, "error rate"),
        (10, 1.0, "error rate"),
        (10, -0.1, "error rate"),
        (10, f64::NAN, "error rate"),
        (u64::MAX, 0.5, "1 GiB"),
    ] {
        let error = BloomFilter::new(&redis, "items", capacity, rate).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(cause), "{error}");
    }
}
