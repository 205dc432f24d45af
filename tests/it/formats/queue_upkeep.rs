//! Groups that are half created or half deleted, gaps in a stream, and other notes beside the jobs.

use std::time::Duration;

use redis_layers::queue::{ListQueue, NewJob, Queue};

use crate::support::{Admin, Backend, eventually};

const A: &str = "1700000000000-t001";
const B: &str = "1700000000000-t002";

fn key(backend: &Backend, suffix: &str) -> String {
    format!("{}:queue1:mail:{{mail}}{suffix}", backend.prefix())
}

#[tokio::test]
async fn a_creation_and_a_deletion_are_completed() {
    let backend = Backend::shared();
    let at = |suffix| key(&backend, suffix);
    for group in ["senders", "new"] {
        backend.run(("XGROUP", "CREATE", at(""), group, 0, "MKSTREAM"));
    }
    let upkeep = r#"{"2":"deleting","3":"copying 1 ready"}"#;
    backend.run((
        "HSET",
        at(":tracked"),
        "format",
        1,
        "groups",
        3,
        "upkeep",
        upkeep,
    ));
    let deleted = &b"\xff2"[..];
    backend.run((
        "HSET",
        at(":tracked:groups"),
        "senders",
        1,
        deleted,
        2,
        "new",
        3,
    ));
    backend.run(("HSET", at(":tracked:backlog"), "senders", 1, deleted, 1));
    for (number, id, turn) in [(1, A, "1700000000000001"), (2, B, "1700000000000002")] {
        let record = format!("ready 32767:{turn} 0 {turn} 0-0   32767 300000 1  \n\n\n");
        backend.run((
            "HSET",
            at(":tracked:jobs"),
            format!("{number} {id}"),
            record,
        ));
        backend.run((
            "ZADD",
            at(":tracked:index"),
            0,
            format!("{number} ready 32767:{turn} {id}"),
        ));
        backend.run(("HSET", at(":tracked:bodies"), id, r#"1"text""#));
    }
    backend.run(("HSET", at(":tracked:unique"), "unique:k", B));
    backend.run(("HSET", at(":tracked:shared"), B, "1 1 unique:k "));

    let queue = Queue::<String>::new(&backend.connect().await, "mail");
    let (seen, ids) = std::sync::mpsc::channel();
    let handler = move |job: redis_layers::queue::Job<String>| {
        std::future::ready(seen.send(job.id().to_string()).map_err(Into::into))
    };
    let has_run = eventually("the new group has run the job", async || {
        ids.try_recv().is_ok_and(|id| id == A)
    });
    queue.worker("new").run_fn(handler, has_run).await.unwrap();
    assert_eq!(queue.group("senders").stats().await.unwrap().waiting(), 1);
    let again = NewJob::new(String::new()).unique("k");
    assert!(!queue.enqueue_job(&again).await.unwrap().is_duplicate());
}

#[tokio::test]
async fn a_dead_letter_has_its_unique_key_and_its_batch() {
    let backend = Backend::shared();
    let at = |suffix| key(&backend, suffix);
    backend.run(("XGROUP", "CREATE", at(""), "senders", 0, "MKSTREAM"));
    backend.run(("HSET", at(":tracked:groups"), "senders", 1));
    backend.run(("HSET", at(":tracked:batches"), B, "1 0 2"));
    let dead = format!("dead unique:a%2Fb/{B} 1 1700000000000001 0-0   32767 300000 1  \n\n\nno");
    backend.run(("HSET", at(":group:senders:dead:tracked"), A, dead));
    backend.run(("ZADD", at(":group:senders:dead"), "1700000003000", A));
    backend.run((
        "HSET",
        at(":group:senders:dead:jobs"),
        A,
        r#"1 2 no1"dead""#,
    ));

    let queue = Queue::<String>::new(&backend.connect().await, "mail");
    assert_eq!(queue.group("senders").requeue_all().await.unwrap(), 1);
    let again = NewJob::new(String::new()).unique("a/b");
    assert_eq!(queue.enqueue_job(&again).await.unwrap().id().as_str(), A);
    assert_eq!(
        backend.query::<String>(("HGET", at(":tracked:batches"), B)),
        "2 0 2"
    );
}

#[tokio::test]
async fn gaps_and_a_retention_are_read() {
    let backend = Backend::shared();
    let at = |suffix| key(&backend, suffix);
    for id in ["1700000000000-1", "1700000000000-2", "1700000000000-4"] {
        backend.run(("XADD", at(""), id, "job", r#"1"text""#));
    }
    backend.run(("XGROUP", "CREATE", at(""), "senders", "1700000000000-2"));
    backend.run(("ZADD", at(":cancelled"), 3, "1700000000000-3"));
    backend.run(("SET", at(":retention"), "1000000000000", "PX", 600_000));

    let queue = Queue::<String>::new(&backend.connect().await, "mail");
    assert_eq!(queue.depth().await.unwrap(), 1);
    queue.group("senders").replay_all().await.unwrap();
    assert_eq!(queue.depth().await.unwrap(), 3);
}

#[tokio::test]
async fn a_schedules_error_and_a_lists_undecodable_job_are_read() {
    let backend = Backend::shared();
    let at = |suffix| key(&backend, suffix);
    let definition = concat!(
        "ttttttttttttttttttttttttttttttttdddddddddddddddddddddddddddddddd",
        r#"{"format":1,"schedule":{"cron":"@daily","time_zone":"A/B","every_ms":null,"missed":"all"},"#,
        r#""job":{"priority":0,"keep_ms":0,"key_concurrency":1,"ordering_key":"","unique":"","headers":""}}"#,
        "\n1\"tick\"",
    );
    backend.run(("ZADD", at(":schedules"), "1704106800000", "daily"));
    backend.run(("HSET", at(":schedules:jobs"), "daily", definition));
    backend.run((
        "HSET",
        at(":schedules:errors"),
        "daily",
        "1704106800000 no zone",
    ));
    let list = format!("{}:list1:mail:{{mail}}:undecodable", backend.prefix());
    backend.run(("RPUSH", list, r#""kept""#));

    let redis = backend.connect().await;
    let schedules = Queue::<String>::new(&redis, "mail").schedules(0, 1).await;
    assert_eq!(schedules.unwrap()[0].last_error(), Some("no zone"));
    let popped = ListQueue::<String>::new(&redis, "mail")
        .pop(Duration::ZERO)
        .await;
    assert_eq!(popped.unwrap().unwrap(), "kept");
}
