//! Real servers, made to answer as rented ones do.

use std::future::pending;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use redis_layers::cache::{Cache, LocalTier};
use redis_layers::lock::{Election, Locker};
use redis_layers::pubsub::{Channel, Topic};
use redis_layers::queue::{Job, Queue};
use redis_layers::{BoxError, Credentials, ErrorKind, Key, LockLayer, Redis};
use tokio::sync::mpsc;

use crate::support::{Admin, Backend, FaultProxy, Site, TestCluster, eventually, soon};

const HOUR: Duration = Duration::from_secs(3600);

async fn reworded(backend: &Backend, from: &'static str, to: &'static str) -> (FaultProxy, Redis) {
    let proxy = FaultProxy::to(&backend.clone().patient()).await;
    proxy.reword(from, to);
    let redis = proxy.backend().connect().await;
    (proxy, redis)
}

fn has_sharded_channels() -> bool {
    let known: Vec<redis::Value> = Backend::private().query(("COMMAND", "INFO", "spublish"));
    known != [redis::Value::Nil]
}

#[tokio::test]
async fn sharded_channels_fall_back_whatever_the_words_of_the_refusal() {
    let without = [
        "--rename-command",
        "SSUBSCRIBE",
        "",
        "--rename-command",
        "SPUBLISH",
        "",
    ];
    let backend = Backend::private_with(if has_sharded_channels() {
        &without
    } else {
        &[]
    });
    let (_proxy, redis) = reworded(&backend, "unknown command", "Command is not available:").await;
    let (channel, topic) = (
        Channel::<u32>::new(&redis, "a").sharded(),
        Topic::<u32>::new(&redis, "b"),
    );
    let (mut messages, mut history) = (
        channel.subscribe().await.unwrap(),
        topic.subscribe().await.unwrap(),
    );
    channel.publish(&1).await.unwrap();
    topic.publish(&2).await.unwrap();
    assert_eq!(
        *soon("the channel", messages.recv()).await.unwrap().value(),
        1
    );
    assert_eq!(soon("the topic", history.recv()).await.unwrap().1, 2);
}

#[tokio::test]
async fn a_host_that_is_over_its_plan_is_an_outage_that_ends_no_leader_or_worker() {
    for words in [
        "-ERR max requests limit exceeded.",
        "-ERR Out of memory",
        "-QUOTA",
    ] {
        let backend = Backend::private();
        let (_proxy, redis) = reworded(&backend, "-NOPERM", words).await;
        let layer = LockLayer::new(&redis, "orders", Key::global());
        let site = Site::axum(Router::new().route("/", get(async || ()).layer(layer))).await;
        let queue = Queue::<u32>::new(&redis, "jobs");
        let (events, mut heard) = mpsc::unbounded_channel();
        let election = Election::new(&redis, "leader").lease(Duration::from_secs(1));
        let leading = election.run(async |_| {
            events.send("leads").unwrap();
            pending::<()>().await;
        });
        let done = events.clone();
        let handler =
            move |_: Job<u32>| std::future::ready(done.send("ran").map_err(BoxError::from));
        let visiting = async {
            assert_eq!(soon("a leader", heard.recv()).await, Some("leads"));
            backend.run(("ACL", "SETUSER", "default", "-evalsha", "-eval"));
            assert_eq!(site.get("/").send().await.status, 503, "{words}");
            assert!(queue.enqueue(&1).await.unwrap_err().is_outage());
            eventually("the term is over", async || {
                !backend.keys().iter().any(|key| key.contains(":leader:"))
            })
            .await;
            backend.run(("ACL", "SETUSER", "default", "+evalsha", "+eval"));
            assert_eq!(soon("a new term", heard.recv()).await, Some("leads"));
            queue.enqueue(&1).await.unwrap();
            assert_eq!(soon("the job", heard.recv()).await, Some("ran"));
        };
        tokio::select! {
            ended = leading => panic!("the election ended: {ended:?}"),
            ended = queue.worker("g").run_fn(handler, pending::<()>()) => panic!("the worker ended: {ended:?}"),
            () = visiting => {}
        }
    }
}

#[tokio::test]
async fn a_permission_that_a_script_lacks_is_a_matter_of_configuration() {
    let backend = Backend::private().patient();
    let locker = Locker::new(&backend.connect().await, "orders");
    backend.run(("ACL", "SETUSER", "default", "-time"));
    let error = locker.try_lock("7").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
}

#[tokio::test]
async fn eviction_is_noticed_on_a_host_that_does_not_tell_its_limit() {
    let backend = Backend::private_with(&["--maxmemory-policy", "volatile-lru"]);
    let (_proxy, redis) = reworded(&backend, "\nmaxmemory:", "\nsomething:").await;
    assert!(redis.health().await.unwrap().may_evict());
    let error = Locker::new(&redis, "orders")
        .try_lock("7")
        .await
        .unwrap_err();
    assert!(error.to_string().contains("noeviction"), "{error}");
}

#[tokio::test]
async fn a_subscription_that_would_hear_nothing_is_refused_and_not_trusted() {
    let backend = Backend::private();
    let proxy = FaultProxy::to(&backend).await;
    proxy.reword(">3\r\n$7\r\nmessage", "*3\r\n$7\r\nmessage");
    let redis = proxy.backend().connect().await;
    let error = Channel::<u32>::new(&redis, "news")
        .subscribe()
        .await
        .unwrap_err();
    assert!(
        error.kind() == ErrorKind::Config && error.to_string().contains("RESP3 pushes"),
        "{error}"
    );

    let reader = Cache::<u32>::new(&redis, "prices", HOUR).local_tier(LocalTier::new(1 << 20));
    let writer = Cache::<u32>::new(&backend.connect().await, "prices", HOUR);
    for price in 0..20 {
        writer.set("7", &price).await.unwrap();
        assert_eq!(reader.get("7").await.unwrap(), Some(price));
    }
}

#[tokio::test]
async fn a_cluster_has_the_databases_that_it_says_it_has() {
    let cluster = TestCluster::start();
    let backend = cluster.backend().patient();
    let in_database = async |number: u32| {
        backend
            .builder()
            .connect(format!("{}/{number}", backend.url()))
            .await
    };
    // Only Valkey 9 knows the setting.
    let databases: Vec<String> = cluster
        .node(0)
        .query(("CONFIG", "GET", "cluster-databases"));
    let beyond = databases.get(1).map_or(1, |count| count.parse().unwrap());
    let error = in_database(beyond).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Config && error.to_string().contains("database"),
        "{error}"
    );
    in_database(beyond - 1).await.unwrap();
}

#[tokio::test]
async fn a_password_with_the_line_break_of_its_file_connects_or_is_named() {
    let backend = Backend::private_with(&["--requirepass", "hunter2"]);
    let with = |password: &str| backend.url().replace("//", &format!("//:{password}@"));
    for password in ["hunter2\n", "hunter2\r\n"] {
        Redis::connect(with(password)).await.unwrap();
    }
    let provider =
        Redis::builder().credentials(async || Ok(Credentials::new("default", "hunter2\n")));
    for connecting in [
        Redis::builder().connect(with("hunter2%0A")),
        provider.connect(backend.url().to_owned()),
    ] {
        let text = connecting.await.unwrap_err().to_string();
        assert!(
            text.contains("line break") && !text.contains("hunter2"),
            "{text}"
        );
    }
}
