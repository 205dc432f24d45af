//! Jobs in a list, in a stream, delayed, retrying and dead.

use std::time::{Duration, UNIX_EPOCH};

use redis_layers::ErrorKind;
use redis_layers::queue::{ListQueue, NewJob, Queue};

use crate::support::{Admin, Backend, eventually};

fn key(backend: &Backend, suffix: &str) -> String {
    format!("{}:queue1:mail:{{mail}}{suffix}", backend.prefix())
}

/// Runs the group `senders` until it has finished, and gives each job's ID, attempt and value.
async fn drain(queue: &Queue<String>) -> Vec<String> {
    let (seen, jobs) = std::sync::mpsc::channel();
    let group = queue.group("senders");
    let finished = eventually("the group finishes", async || {
        group.stats().await.unwrap().depth() == 0
    });
    let pause = Duration::from_millis(10);
    let worker = queue.worker("senders").max_attempts(5).poll_interval(pause);
    let run = worker.backoff(pause, pause).run_fn(
        move |job| {
            let sent = seen.send(format!("{} {} {}", job.id(), job.attempt(), job.value()));
            async { Ok(sent?) }
        },
        finished,
    );
    run.await.unwrap();
    let mut jobs: Vec<_> = jobs.try_iter().collect();
    jobs.sort();
    jobs
}

#[tokio::test]
async fn a_list_is_read() {
    let backend = Backend::shared();
    let key = format!("{}:list1:mail:{{mail}}", backend.prefix());
    backend.run(("RPUSH", key, r#""first""#, r#""second""#));
    let list = ListQueue::<String>::new(&backend.connect().await, "mail");
    assert_eq!(list.try_pop().await.unwrap().unwrap(), "first");
}

#[tokio::test]
async fn jobs_in_every_state_are_read() {
    let backend = Backend::shared();
    let at = |suffix| key(&backend, suffix);
    let hold = |stream| {
        backend.run(("XGROUP", "CREATE", at(stream), "senders", 0));
        let reader = ("XREADGROUP", "GROUP", "senders", "worker:AAAA0@100ms");
        backend.run((reader, "COUNT", 1, "STREAMS", at(stream), ">"));
    };
    backend.run(("XADD", at(""), "1700000000000-4", "job", r#"1"held""#));
    backend.run(("XADD", at(""), "1700000000000-5", "job", r#"1"new""#));
    let moved = ("job", r#"1"moved""#, "id", "1700000000000-d000001");
    backend.run(("XADD", at(""), "1700000000001-6", moved));
    hold("");
    backend.run((
        "ZADD",
        at(":delayed"),
        "1700000001000",
        "1700000000000-d000002",
    ));
    backend.run((
        "HSET",
        at(":delayed:jobs"),
        "1700000000000-d000002",
        r#"0 0 1"delayed""#,
    ));
    let rerun = ("job", r#"1"rerun""#, "id", "1700000000000-3", "attempts", 1);
    backend.run(("XADD", at(":group:senders"), "1700000000009-0", rerun));
    hold(":group:senders");
    backend.run((
        "ZADD",
        at(":group:senders:backoff"),
        "1700000002000",
        "1700000000000-2",
    ));
    backend.run((
        "HSET",
        at(":group:senders:backoff:jobs"),
        "1700000000000-2",
        r#"3 4 busy1"retry""#,
    ));
    backend.run(("HSET", at(":retrying"), "senders", 2));
    backend.run((
        "ZADD",
        at(":group:senders:dead"),
        "1700000003000",
        "1700000000000-1",
    ));
    backend.run((
        "HSET",
        at(":group:senders:dead:jobs"),
        "1700000000000-1",
        r#"10 7 no user1"dead""#,
    ));
    backend.run((
        "SET",
        at(":seen:order%3A7"),
        "1700000000000-5",
        "PX",
        600_000,
    ));

    let queue = Queue::<String>::new(&backend.connect().await, "mail");
    assert_eq!(queue.depth().await.unwrap(), 6);
    let again = NewJob::new(String::new()).deduplicate("order:7", Duration::from_secs(1));
    let duplicate = queue.enqueue_job(&again).await.unwrap();
    assert_eq!(duplicate.id().as_str(), "1700000000000-5");
    let letter = &queue.group("senders").dead_letters(0, 1).await.unwrap()[0];
    assert_eq!((letter.attempts(), letter.reason()), (10, "no user"));
    assert_eq!(
        letter.failed_at(),
        UNIX_EPOCH + Duration::from_secs(1_700_000_003)
    );
    assert!(queue.group("senders").requeue(letter.id()).await.unwrap());

    let expected = [
        "1700000000000-1 1 dead",
        "1700000000000-2 4 retry",
        "1700000000000-3 3 rerun",
        "1700000000000-4 2 held",
        "1700000000000-5 1 new",
        "1700000000000-d000001 1 moved",
        "1700000000000-d000002 1 delayed",
    ];
    assert_eq!(drain(&queue).await, expected);
}

#[tokio::test]
async fn jobs_of_a_later_release_are_kept() {
    let backend = Backend::shared();
    let later = format!("{}:queue2:mail:{{mail}}", backend.prefix());
    backend.run(("XADD", &later, "1-1", "job", "anything"));
    backend.run(("XADD", key(&backend, ""), "1-1", "job", "2 later"));
    backend.run(("XADD", key(&backend, ""), "1-2", "task", "other"));

    let queue = Queue::<String>::new(&backend.connect().await, "mail");
    assert!(drain(&queue).await.is_empty());
    let mut letters = queue.group("senders").dead_letters(0, 10).await.unwrap();
    letters.sort_by_key(|letter| letter.id().to_string());
    assert_eq!(letters[0].bytes(), b"2 later");
    assert_eq!(
        letters[0].value().unwrap_err().kind(),
        ErrorKind::UnknownFormat
    );
    assert_eq!(letters[1].bytes(), br#"?["task","other"]"#);
    assert_eq!(backend.query::<u32>(("XLEN", later)), 1);
}
