//! Redis's clock is a day ahead for a moment, and then right again.

use std::time::SystemTime;

use redis_layers::queue::{Schedule, TryLater};

use super::*;

const DAY: Duration = Duration::from_secs(86_400);

#[tokio::test]
async fn schedules_tick_again() {
    let (backend, clock) = Backend::with_clock();
    let queue = queue_on(&backend).await;
    let often = Schedule::every(ms(200));
    queue.schedule("often", often, 1).await.unwrap();
    let daily = Schedule::cron("@daily");
    queue.schedule("daily", daily, 2).await.unwrap();
    let mut worker = Driven::start(queue.worker(GROUP));
    let mut next_tick = async || {
        let job = worker.next().await.succeed();
        let tick = SystemTime::UNIX_EPOCH + ms(job.header("tick").unwrap().parse().unwrap());
        (job.into_value(), tick)
    };
    next_tick().await;

    clock.set_ahead(DAY);
    while next_tick().await.0 != 2 {}
    clock.set_right();
    let corrected_at = SystemTime::now();
    while !(corrected_at..corrected_at + PATIENCE).contains(&next_tick().await.1) {}
    for schedule in queue.schedules(0, 10).await.unwrap() {
        assert!(
            schedule.next_tick() <= SystemTime::now() + DAY,
            "{schedule:?}"
        );
    }
}

#[tokio::test]
async fn delays_retries_and_leases_do_not_last_a_day() {
    let (backend, clock) = Backend::with_clock();
    let queue = queue_on(&backend).await;
    let group = queue.group(GROUP);
    let both = |job: NewJob<u32>| [job.clone(), job.track(HOUR)];
    let mut kept = add_many(&queue, both(NewJob::new(0).delay(DAY + HOUR))).await;

    clock.set_ahead(DAY);
    let mut dying = Driven::start(eager(&queue, GROUP).lease(LEASE));
    add_many(&queue, both(NewJob::new(1))).await;
    for _ in 0..2 {
        dying.next().await.fail(TryLater::new(ms(2000)));
    }
    eventually("both wait", async || {
        group.stats().await.unwrap().retrying() == 2
    })
    .await;
    add_many(&queue, both(NewJob::new(2))).await;
    let _held = (dying.next().await, dying.next().await);
    drop(dying);
    add_many(&queue, both(NewJob::new(3).delay(ms(500)))).await;
    let at_a_time = NewJob::new(0).delay_until(SystemTime::now() + DAY + HOUR);
    kept.extend(add_many(&queue, both(at_a_time)).await);

    clock.set_right();
    kept.extend(add_many(&queue, both(NewJob::new(0).delay(DAY))).await);
    let mut heir = Driven::start(queue.worker(GROUP).lease(LEASE));
    let mut values = heir.finish(6).await;
    values.sort();
    assert_eq!(values, [1, 1, 2, 2, 3, 3]);
    for id in &kept {
        let due = group.status(id).await.unwrap().unwrap().due_at().unwrap();
        assert!(due > SystemTime::now() + DAY - HOUR, "{id}");
    }
    heir.stop().await;
}

#[tokio::test]
async fn jobs_keep_their_order_and_ids_of_their_own() {
    let (backend, clock) = Backend::with_clock();
    let queue = queue_on(&backend).await;
    let mut ids = HashSet::new();
    for (value, ahead) in [Duration::ZERO, DAY, Duration::ZERO]
        .into_iter()
        .enumerate()
    {
        clock.set_ahead(ahead);
        let value = 2 * value as u32;
        let jobs = [NewJob::new(value), NewJob::new(value + 1).ordering_key("k")];
        ids.extend(add_many(&queue, jobs).await);
    }
    assert_eq!((ids.len(), queue.depth().await.unwrap()), (6, 6));
    let mut worker = Driven::start(eager(&queue, GROUP).concurrency(1));
    let values = worker.finish(6).await;
    let of_kind = |kind| Vec::from_iter(values.iter().copied().filter(|it| it % 2 == kind));
    assert_eq!((of_kind(0), of_kind(1)), (vec![0, 2, 4], vec![1, 3, 5]));
    worker.stop().await;
}
