//! Jobs that never succeed.

use redis_layers::ErrorKind;
use redis_layers::queue::GiveUp;

use super::*;

#[tokio::test]
async fn a_job_dies_after_its_attempts_and_can_be_requeued() {
    let queue = queue_on(&Backend::shared()).await;
    let (group, id) = (queue.group(GROUP), &enqueue_all(&queue, [7]).await[0]);
    let mut worker = Driven::start(eager(&queue, GROUP).max_attempts(2));
    worker.next().await.fail("first");
    worker.next().await.fail("€".repeat(1000));
    until_finished(&group).await;

    let letter = &group.dead_letters(0, 10).await.unwrap()[0];
    assert_eq!((letter.id(), letter.attempts()), (id, 2));
    assert_eq!(letter.reason(), "€".repeat(341));
    assert_eq!(letter.value().unwrap(), 7);
    assert!(letter.failed_at() >= id.enqueued_at());

    assert!(group.requeue(id).await.unwrap());
    assert!(!group.requeue(id).await.unwrap());
    let job = worker.next().await.succeed();
    assert_eq!((job.id(), job.attempt()), (id, 1));
    worker.stop().await;
    assert_eq!(group.stats().await.unwrap().dead(), 0);
}

#[tokio::test]
async fn a_panic_or_an_undecodable_job_costs_that_job_alone() {
    let redis = Backend::shared().connect().await;
    let text = Queue::<String>::new(&redis, "jobs");
    text.enqueue(&"not a number".to_owned()).await.unwrap();
    let queue = Queue::<u32>::new(&redis, "jobs");
    enqueue_all(&queue, 0..10).await;

    let (done, mut finished) = mpsc::unbounded_channel();
    let worker = eager(&queue, GROUP).retry_undecodable(false);
    let running = Running::start(worker.max_attempts(2), move |job| {
        assert!(*job.value() != 3, "before the future");
        let done = done.clone();
        async move {
            assert!(*job.value() != 5, "inside the future");
            Ok(done.send(job.into_value())?)
        }
    });
    until_finished(&queue.group(GROUP)).await;
    running.stop().await;

    let mut values = Vec::new();
    finished.recv_many(&mut values, 100).await;
    values.sort();
    assert_eq!(values, [0, 1, 2, 4, 6, 7, 8, 9]);
    let mut letters = queue.group(GROUP).dead_letters(0, 10).await.unwrap();
    letters.sort_by_key(|letter| letter.bytes().to_vec());
    assert_eq!(letters[0].bytes(), br#""not a number""#);
    assert_eq!(letters[0].value().unwrap_err().kind(), ErrorKind::Codec);
    assert!(letters[1].reason().ends_with("panicked: before the future"));
    assert!(letters[2].reason().ends_with("panicked: inside the future"));
    let attempts: Vec<_> = letters.iter().map(|letter| letter.attempts()).collect();
    assert_eq!(attempts, [1, 2, 2]);
}

#[tokio::test]
async fn dead_letters_are_paged_discarded_and_requeued_in_bulk() {
    let queue = queue_on(&Backend::shared()).await;
    let (group, ids) = (queue.group(GROUP), enqueue_all(&queue, 0..650).await);
    let giving_up = async |_| Err(GiveUp::new("no such address").into());
    let running = Running::start(queue.worker(GROUP), giving_up);
    until_finished(&group).await;
    running.stop().await;

    let mut values = Vec::new();
    for offset in (0..700).step_by(100) {
        let page = group.dead_letters(offset, 100).await.unwrap();
        values.extend(page.iter().map(|letter| letter.value().unwrap()));
    }
    values.sort();
    assert!(values.into_iter().eq(0..650));
    assert!(group.dead_letters(u64::MAX, 1).await.unwrap().is_empty());
    for limit in [0, 101] {
        let error = group.dead_letters(0, limit).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }

    assert!(group.discard(&ids[0]).await.unwrap());
    assert!(!group.discard(&ids[0]).await.unwrap());
    assert_eq!(group.requeue_all().await.unwrap(), 649);
    assert_eq!(queue.depth().await.unwrap(), 649);
    assert_eq!(group.stats().await.unwrap().dead(), 0);
}

#[tokio::test]
async fn a_job_that_cannot_be_buried_stays_pending_and_fails_no_other() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    backend.run(("SET", format!("{}:group:g:dead", stream_key(&backend)), "x"));
    enqueue_all(&queue, 0..10).await;
    let mut worker = Driven::start(queue.worker(GROUP));
    let mut held = Vec::new();
    for _ in 0..10 {
        held.push(worker.next().await);
    }
    for held in held {
        match held.job.value() {
            5 => held.fail(GiveUp::new("hopeless")),
            _ => held.succeed(),
        };
    }
    worker.stop().await;
    assert_eq!(queue.depth().await.unwrap(), 1);
    assert_eq!(stream_length(&backend), 1);
}
