//! The Bloom filter.

mod late_inserts;
mod membership;
mod rebuild;

use std::ops::Range;

use redis_layers::Redis;
use redis_layers::bloom::BloomFilter;

fn items(numbers: Range<u32>) -> impl Iterator<Item = String> {
    numbers.map(|number| format!("item-{number}"))
}

fn small_filter(redis: &Redis) -> BloomFilter {
    BloomFilter::new(redis, "items", 1000, 1e-6).unwrap()
}

async fn build(filter: &BloomFilter, numbers: Range<u32>) {
    let mut rebuild = filter.begin_rebuild().await.unwrap();
    rebuild.insert_many(items(numbers)).await.unwrap();
    rebuild.finish().await.unwrap();
}

/// How many of the items the filter does not rule out.
async fn admitted(filter: &BloomFilter, numbers: Range<u32>) -> usize {
    let answers = filter
        .might_contain_many(items(numbers.clone()))
        .await
        .unwrap();
    assert_eq!(answers.len(), numbers.len());
    answers.into_iter().filter(|&answer| answer).count()
}
