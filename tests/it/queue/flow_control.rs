//! Later tries, pauses, and a shared rate limit.

use redis_layers::queue::TryLater;

use super::*;

#[tokio::test]
async fn a_later_try_uses_no_attempt() {
    let queue = queue_on(&Backend::shared()).await;
    let mut worker = Driven::start(eager(&queue, GROUP).max_attempts(1));
    for job in [NewJob::new(0), NewJob::new(0).track(HOUR)] {
        add(&queue, job).await;
        let (held, start) = (worker.next().await, std::time::Instant::now());
        held.fail(TryLater::new(ms(60)));
        assert_eq!(worker.next().await.succeed().attempt(), 1);
        assert!(start.elapsed() >= ms(59));
    }
}

#[tokio::test]
async fn a_paused_group_takes_nothing_while_others_go_on() {
    let queue = queue_on(&Backend::shared()).await;
    let (group, other) = (queue.group(GROUP), queue.group("other"));
    other.create().await.unwrap();
    let mut worker = Driven::start(eager(&queue, GROUP));
    enqueue_all(&queue, [0]).await;
    let held = worker.next().await;
    group.pause().await.unwrap();
    held.fail("to be retried");
    add_many(
        &queue,
        [
            NewJob::new(1),
            NewJob::new(2).priority(1),
            NewJob::new(3).delay(ms(80)),
        ],
    )
    .await;

    let _other = Running::start(eager(&queue, "other"), async |_| Ok(()));
    until_finished(&other).await;
    let stats = group.stats().await.unwrap();
    assert!(stats.is_paused() && worker.started.is_empty());
    assert_eq!((stats.waiting(), stats.retrying()), (3, 1));

    group.resume().await.unwrap();
    assert_eq!(worker.finish(4).await[0], 2);
    assert!(!group.stats().await.unwrap().is_paused());
    worker.stop().await;
}

#[cfg(feature = "rate-limit")]
#[tokio::test]
async fn workers_share_a_rate_limit_and_leave_the_rest_in_the_queue() {
    use redis_layers::rate_limit::{Quota, RateLimiter};

    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let group = queue.group(GROUP);
    let (sender, mut attempts) = mpsc::unbounded_channel();
    let (mut workers, mut limiters) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let (redis, sender) = (backend.connect().await, sender.clone());
        let limiter = RateLimiter::new(&redis, "partner", [Quota::per_day(10)]);
        let worker = eager(&Queue::new(&redis, "jobs"), GROUP).rate_limit(&limiter, "api");
        let handler =
            move |job: Job<u32>| std::future::ready(sender.send(job.attempt()).map_err(Into::into));
        workers.push(Running::start(worker, handler));
        limiters.push(limiter);
    }
    let job = |value| {
        if value % 2 == 0 {
            NewJob::new(value)
        } else {
            NewJob::new(value).priority(1)
        }
    };
    add_many(&queue, (0..25).map(job)).await;
    for left in [15, 5] {
        for _ in 0..10 {
            assert_eq!(soon("a job", attempts.recv()).await, Some(1));
        }
        let is_settled = async || {
            group
                .stats()
                .await
                .is_ok_and(|it| it.running() == 0 && it.depth() == left)
        };
        eventually("the rest are in the queue", is_settled).await;
        assert!(attempts.is_empty());
        limiters[0].reset("api").await.unwrap();
    }
}
