//! What is an outage, and what is not.

use std::time::Duration;

use redis_layers::queue::Queue;
use redis_layers::{ErrorKind, Redis};

use super::{Bystanders, KIB, Raw};
use crate::support::{Admin, Backend, FaultProxy, Link, Log, eventually, join_all, soon};

#[tokio::test]
async fn a_blocked_runtime_is_no_outage() {
    let backend = Backend::private();
    let bystanders = Bystanders::on(&backend.connect().await).await;
    // The pause comes at each step of a command's way.
    let pauses = async {
        for turns in 0..4 {
            let pause = async {
                for _ in 0..turns {
                    tokio::task::yield_now().await;
                }
                std::thread::sleep(Duration::from_millis(600));
            };
            let queue = Queue::new(&bystanders.redis, "jobs");
            tokio::join!(biased; queue.enqueue(&1), pause).0.unwrap();
        }
    };
    bystanders.beside(pauses).await;
}

#[tokio::test]
async fn paused_writes_open_the_breaker_once() {
    let log = Log::capture();
    let backend = Backend::private();
    let queue = Queue::new(&backend.connect().await, "jobs");
    queue.enqueue(&0).await.unwrap();
    backend.run(("CLIENT", "PAUSE", 3000, "WRITE"));

    let first = queue.enqueue(&1).await.unwrap_err();
    assert!(first.kind() == ErrorKind::TimedOut && first.may_have_run());
    eventually("writes work again", async || {
        match queue.enqueue(&2).await {
            Ok(_) => true,
            Err(error) => {
                assert!(!error.may_have_run(), "{error}");
                false
            }
        }
    })
    .await;
    assert_eq!(log.count("Redis is unreachable"), 1);
}

#[tokio::test]
async fn large_transfers_fail_when_the_server_freezes_and_the_waiting_ones_never_run() {
    let backend = Backend::private();
    let queue = Queue::with_codec(&backend.connect().await, "blobs", Raw);
    let job = vec![0; 900 * KIB];
    queue.enqueue(&job).await.unwrap();
    backend.server().freeze();
    let burst = join_all((0..20).map(|_| queue.enqueue(&job)));
    let errors = soon("the failures", burst).await.into_iter();
    let in_doubt = errors.filter(|it| it.as_ref().unwrap_err().may_have_run());
    assert_eq!(in_doubt.count(), 2);

    backend.server().thaw();
    let is_back = async || queue.depth().await.is_ok();
    eventually("Redis answers", is_back).await;
    assert!(queue.depth().await.unwrap() <= 3);
}

#[tokio::test]
async fn a_reconnect_on_a_long_link_is_no_outage() {
    let log = Log::capture();
    let backend = Backend::private();
    let proxy = FaultProxy::to(&backend).await;
    // A handshake takes two round trips, and so longer than the timeout.
    proxy.set(Link::Delayed(Duration::from_millis(300)));
    let redis = Redis::connect(proxy.backend().url()).await.unwrap();
    redis.health().await.unwrap();
    backend.run(("CLIENT", "KILL", "TYPE", "normal"));
    eventually("it works again", async || redis.health().await.is_ok()).await;
    assert_eq!(log.count("Redis is unreachable"), 0);
}
