//! An outbox's rows, and the receipt of a relay that died.

use redis_layers::outbox::{Outbox, OutboxRow};
use redis_layers::queue::{JobState, Queue};

use crate::support::{Admin, Backend, Table, eventually};

const ROWS: [(&str, &str); 4] = [
    ("enqueued", "{\"format\":1}\n1\"twice\""),
    (
        "plain",
        "{\"format\":1,\"deduplicate\":[\"d\",60000]}\n1\"plain\"",
    ),
    ("delayed", "{\"format\":1,\"delay\":3600000}\n1\"delayed\""),
    (
        "tracked",
        "{\"format\":1,\"delay_until\":1700000000000,\"tracked\":{\"keep\":1000,\"priority\":2,\
         \"ordering_key\":\"a b\",\"key_concurrency\":2,\"unique\":\"u\",\"debounce\":null,\
         \"headers\":\"x=y\"}}\n1\"tracked\"",
    ),
];

#[tokio::test]
async fn rows_and_a_receipt_are_read() {
    let (backend, table) = (Backend::shared(), Table::default());
    let at = |suffix| format!("{}:queue1:mail:{{mail}}{suffix}", backend.prefix());
    let turn = (
        "relay",
        "gone.7",
        "until",
        "1700000003000",
        "receipt",
        "enqueued ",
    );
    backend.run(("HSET", at(":outbox:main"), turn, "again", 1));
    backend.run((
        "HSET",
        at(":outboxes"),
        "relayed:main",
        10,
        "at:main",
        "1700000000000",
    ));
    for (id, job) in ROWS {
        table.commit(OutboxRow::new(id.into(), job.into()));
    }

    let queue = Queue::<String>::new(&backend.connect().await, "mail");
    let outbox = Outbox::new(&queue, "main", table.clone());
    assert_eq!(outbox.label(), "mail:main");
    let is_relayed = eventually("all are relayed", async || table.is_empty());
    outbox.relay(is_relayed).await.unwrap();

    assert_eq!(queue.depth().await.unwrap(), 3);
    assert_eq!(
        backend.query::<u64>(("HGET", at(":outboxes"), "relayed:main")),
        13
    );
    let page = queue
        .group("any")
        .jobs(JobState::Waiting, None, 9)
        .await
        .unwrap();
    let [tracked, plain] = page.jobs() else {
        panic!("{page:?}");
    };
    assert_eq!(
        (tracked.priority(), tracked.ordering_key()),
        (2, Some("a b"))
    );
    assert_eq!(Vec::from_iter(tracked.headers()), [("x", "y")]);
    assert_eq!(plain.value().unwrap().unwrap(), "plain");
}
