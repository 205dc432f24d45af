//! A slot that is half moved, in which a script could not touch a key that it has just emptied.

use redis_layers::queue::GiveUp;

use super::*;
use crate::support::TestCluster;

#[tokio::test]
async fn no_script_is_left_half_done_while_the_slot_moves() {
    let cluster = TestCluster::start();
    let backend = cluster.backend();
    let (queue, patient) = (
        queue_on(&backend).await,
        queue_on(&backend.clone().patient()).await,
    );
    let tracked = |value| NewJob::new(value).ordering_key("k");
    add_many(&patient, [NewJob::new(1), tracked(2), NewJob::new(3)]).await;
    let delayed = add(&patient, NewJob::new(4).delay(HOUR)).await;
    let mut worker = Driven::start(patient.worker(GROUP).concurrency(1).backoff(HOUR, HOUR));
    worker.next().await.fail(GiveUp::new("dead"));
    worker.next().await.fail(GiveUp::new("dead"));
    let retry = worker.next().await.fail("retrying");
    worker.stop().await;
    let stream = stream_key(&backend);
    backend.run(("ZADD", format!("{stream}:delayed"), 0, delayed.as_str()));
    backend.run((
        "ZADD",
        format!("{stream}:group:g:backoff"),
        0,
        retry.id().as_str(),
    ));

    let (slot, keys) = (cluster.slot_of(&stream), backend.keys());
    cluster.begin_migration(slot);
    let mut worker = Driven::start(eager(&patient, GROUP).lease(HOUR));
    let refusal = queue.group(GROUP).requeue_all().await.unwrap_err();
    assert!(refusal.is_outage(), "{refusal:?}");
    assert_eq!(backend.keys(), keys);

    cluster.migrate(slot);
    assert_eq!(patient.group(GROUP).requeue_all().await.unwrap(), 2);
    let mut started = Vec::new();
    for _ in 0..4 {
        let job = worker.next().await.succeed();
        started.push((*job.value(), job.attempt()));
    }
    started.sort();
    assert_eq!(started, [(1, 1), (2, 1), (3, 2), (4, 1)]);
}
