//! The time that a queue's workers last saw, and delays that began by that clock.

use std::time::{Duration, SystemTime};

use redis_layers::queue::Queue;

use crate::support::{Admin, Backend, eventually};

#[tokio::test]
async fn delays_from_before_a_step_of_the_clock_are_read() {
    let backend = Backend::shared();
    let at = |suffix| format!("{}:queue1:mail:{{mail}}{suffix}", backend.prefix());
    let ahead = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 + 86_400_000;
    backend.run(("SET", at(":clock"), ahead));
    let ids = ["d2000001", "d000001"].map(|serial| format!("{ahead}-{serial}"));
    for id in &ids {
        backend.run(("ZADD", at(":delayed"), ahead + 5, id));
        backend.run(("HSET", at(":delayed:jobs"), id, r#"0 0 1"hello""#));
    }

    let queue = Queue::<String>::new(&backend.connect().await, "mail");
    let has_run = eventually("one has run", async || queue.depth().await.unwrap() == 1);
    let worker = queue.worker("senders").lease(Duration::from_secs(2));
    worker.run_fn(async |_| Ok(()), has_run).await.unwrap();
    let left: Vec<String> = backend.query(("ZRANGE", at(":delayed"), 0, -1));
    assert_eq!(left, ids[1..]);
}
