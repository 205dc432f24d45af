//! The label that a record has for the shape of its type.

use std::time::Duration;

use redis_layers::cache::Cache;

use crate::support::{Admin, Backend};

/// Stored at 1,700,000,000,000 ms, and fresh and kept for 2⁴² ms.
const TIMES: &[u8] = b"\x42\x78\xbc\xfe\x56\x80\0\0\x42\x90\0\0\0\0\0\0\x42\x90\0\0\0\0\0\0";

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Price {
    cents: u32,
}

#[tokio::test]
async fn a_record_with_the_label_of_its_type_is_a_hit_and_one_without_a_miss() {
    let backend = Backend::private().patient();
    backend.run(("SET", "rl:cache1:prices:{0}", "epoch"));
    for (key, label) in [("labelled", &b"\0\x0cXKT0K7WuTm5J"[..]), ("bare", b"\0\0")] {
        let body = b"\0\0\0\0\0\x0c\x01{\"cents\":7}";
        let entry = [b"\x05epoch\0", TIMES, label, body].concat();
        backend.run(("SET", format!("rl:cache1:prices:{{0}}:e:{key}"), entry));
    }
    let cache = Cache::new(&backend.connect().await, "prices", Duration::from_secs(600));
    let found = cache.get_many(["labelled", "bare"]).await.unwrap();
    assert_eq!(found, [Some(Price { cents: 7 }), None]);
}
