//! Jobs by ID: their status, progress and result, waiting for them, and listing them.

use redis_layers::ErrorKind;
use redis_layers::queue::{GiveUp, TryLater};

use super::*;

#[tokio::test]
async fn a_tracked_job_tells_its_state_progress_error_and_result() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let group = queue.group(GROUP);
    let job = NewJob::new(7)
        .track(HOUR)
        .priority(-3)
        .ordering_key("é a:b");
    let id = add(&queue, job.header("TraceParent", "00-a&b=c é\n")).await;
    assert_eq!(id.as_str().parse::<JobId>().unwrap(), id);
    let status = group.status(&id).await.unwrap().unwrap();
    assert_eq!((status.state(), status.attempts()), (JobState::Waiting, 0));
    assert_eq!(
        (status.priority(), status.ordering_key()),
        (-3, Some("é a:b"))
    );
    assert_eq!(status.value().unwrap(), Some(7));

    let mut worker = Driven::start(eager(&queue, GROUP));
    worker.next().await.fail("no\nluck");
    let held = worker.next().await;
    assert_eq!(held.job.header("traceparent"), Some("00-a&b=c é\n"));
    held.job.set_progress(&("half\nway", 0.5)).await.unwrap();
    held.job.set_result(&vec![117.63331139400017]).unwrap();
    let status = group.status(&id).await.unwrap().unwrap();
    assert_eq!((status.state(), status.attempts()), (JobState::Running, 2));
    assert_eq!(status.last_error(), Some("no\nluck"));
    assert_eq!(
        status.progress().unwrap(),
        Some(("half\nway".to_owned(), 0.5))
    );
    assert_eq!(status.result::<Vec<f64>>().unwrap(), None);

    held.succeed();
    let status = group.wait(&id, PATIENCE).await.unwrap().unwrap();
    assert_eq!((status.state(), status.attempts()), (JobState::Done, 2));
    assert_eq!(status.result().unwrap(), Some(vec![117.63331139400017]));
    assert_eq!(
        status.result::<String>().unwrap_err().kind(),
        ErrorKind::Codec
    );
    worker.stop().await;
    let ttl: i64 = backend.query((
        "PTTL",
        format!("{}:tracked:ended:jobs", stream_key(&backend)),
    ));
    assert!((3_000_000..=3_600_000).contains(&ttl));
}

#[tokio::test]
async fn an_ended_job_is_forgotten_after_its_time_while_others_are_kept() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let group = queue.group(GROUP);
    let kept = add(&queue, NewJob::new(0).track(HOUR)).await;
    let brief = add(&queue, NewJob::new(1).track(ms(50))).await;
    add(&queue, NewJob::new(2).track(Duration::ZERO)).await;
    let _worker = Running::start(eager(&queue, GROUP), async |_| Ok(()));
    until_finished(&group).await;
    let ended = format!("{}:tracked:ended:jobs", stream_key(&backend));
    eventually("one is left", async || {
        backend.query::<u32>(("HLEN", &ended)) == 1
    })
    .await;
    assert_eq!(state_of(&group, &kept).await, Some(JobState::Done));
    assert_eq!(state_of(&group, &brief).await, None);
    assert_no_tracked_job_is_left(&backend);
}

#[tokio::test]
async fn a_plain_job_is_found_until_it_is_done() {
    let queue = queue_on(&Backend::shared()).await;
    let group = queue.group(GROUP);
    // The delayed one ends up behind more jobs than one call searches.
    let delayed = add(&queue, NewJob::new(0).delay(ms(1))).await;
    let first = add(&queue, NewJob::new(1)).await;
    assert_eq!(state_of(&group, &delayed).await, Some(JobState::Delayed));
    let others = queue.enqueue_many(2..1500).await;
    let last = others.last().unwrap().as_ref().unwrap().id();
    assert_eq!(state_of(&group, last).await, Some(JobState::Waiting));

    let mut worker = Driven::start(queue.worker(GROUP).concurrency(1).backoff(HOUR, HOUR));
    let held = worker.next().await;
    assert_eq!(state_of(&group, &first).await, Some(JobState::Running));
    assert_eq!(state_of(&group, &delayed).await, Some(JobState::Waiting));
    held.fail("busy");
    until_state(&group, &first, JobState::Retrying).await;
    let status = group.status(&first).await.unwrap().unwrap();
    assert_eq!((status.attempts(), status.last_error()), (1, Some("busy")));
    assert!(status.due_at().unwrap() > first.enqueued_at() + HOUR / 3);

    let done = worker.next().await.succeed();
    eventually("it is unknown", async || {
        state_of(&group, done.id()).await.is_none()
    })
    .await;
    let refusal = group.wait(&first, HOUR).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
}

#[tokio::test]
async fn an_unknown_job_or_group_is_told_apart_from_an_idle_one() {
    let queue = queue_on(&Backend::shared()).await;
    let (group, mistyped) = (queue.group(GROUP), queue.group("gg"));
    group.create().await.unwrap();
    let id = add(&queue, NewJob::new(0).track(HOUR)).await;
    for unknown in ["1-1", "1-d000001", "1-t001", "18446744073709551615-t1"] {
        let unknown = unknown.parse().unwrap();
        assert_eq!(state_of(&group, &unknown).await, None);
        assert!(!queue.cancel(&unknown).await.unwrap());
    }
    assert!(group.stats().await.unwrap().exists());
    assert!(!mistyped.stats().await.unwrap().exists());
    let errors = [
        mistyped.status(&id).await.unwrap_err(),
        mistyped.wait(&id, HOUR).await.unwrap_err(),
        mistyped.jobs(JobState::Dead, None, 1).await.unwrap_err(),
        mistyped.pause().await.unwrap_err(),
        mistyped.dead_letters(0, 1).await.unwrap_err(),
        mistyped.requeue(&id).await.unwrap_err(),
        mistyped.requeue_all().await.unwrap_err(),
        mistyped.discard(&id).await.unwrap_err(),
        mistyped.replay_all().await.unwrap_err(),
    ];
    for error in errors {
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("no group"));
    }
}

#[tokio::test]
async fn the_end_of_a_job_is_pushed_to_those_who_wait() {
    let backend = Backend::shared();
    let (queue, elsewhere) = (queue_on(&backend).await, queue_on(&backend).await);
    let id = add(&queue, NewJob::new(0).track(HOUR)).await;
    let mut worker = Driven::start(eager(&queue, GROUP));
    let held = worker.next().await;
    let group = elsewhere.group(GROUP);
    let early = group.wait(&id, ms(20)).await.unwrap().unwrap();
    assert_eq!(early.state(), JobState::Running);

    let channel = format!("{}:events", stream_key(&backend));
    let url = backend.masters().next().unwrap().url();
    let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    let mut messages = connection.as_pubsub();
    messages.subscribe(&channel).unwrap();
    let ending = async { held.fail(GiveUp::new("hopeless")) };
    let (first, second, _) = tokio::join!(group.wait(&id, HOUR), group.wait(&id, HOUR), ending);
    for status in [first, second].map(|it| it.unwrap().unwrap()) {
        assert_eq!(
            (status.state(), status.last_error()),
            (JobState::Dead, Some("hopeless"))
        );
    }
    let message = messages.get_message().unwrap();
    assert_eq!(message.get_payload::<String>().unwrap(), id.as_str());
}

async fn list(group: &Group<u32>, state: JobState) -> Vec<JobId> {
    let (mut ids, mut cursor) = (Vec::new(), None::<String>);
    loop {
        let page = group.jobs(state, cursor.as_deref(), 2).await.unwrap();
        assert!(page.jobs().len() <= 2 && page.jobs().iter().all(|job| job.state() == state));
        ids.extend(page.jobs().iter().map(|job| job.id().clone()));
        let Some(next) = page.next_cursor() else {
            return ids;
        };
        cursor = Some(next.to_owned());
    }
}

#[tokio::test]
async fn jobs_of_both_kinds_are_listed_by_state_in_pages() {
    let plain = queue_on(&Backend::shared()).await;
    let (group, tracked) = (plain.group(GROUP), plain.clone().track(HOUR));
    let three = async |job: NewJob<u32>| {
        let mut ids = Vec::new();
        for queue in [&tracked, &plain, &plain] {
            ids.push(add(queue, job.clone()).await);
        }
        HashSet::<JobId>::from_iter(ids)
    };
    let mut worker = Driven::start(eager(&plain, GROUP).concurrency(3));
    let dead = three(NewJob::new(0)).await;
    for _ in 0..3 {
        worker.next().await.fail(GiveUp::new("no"));
    }
    let retrying = three(NewJob::new(1)).await;
    for _ in 0..3 {
        worker.next().await.fail(TryLater::new(HOUR));
    }
    let done = HashSet::from([add(&tracked, NewJob::new(2)).await]);
    worker.finish(1).await;
    let running = three(NewJob::new(3)).await;
    let _held = [
        worker.next().await,
        worker.next().await,
        worker.next().await,
    ];
    let mut waiting = three(NewJob::new(4)).await;
    for _ in 0..3 {
        waiting.insert(add(&plain, NewJob::new(5).ordering_key("k")).await);
    }
    let delayed = three(NewJob::new(6).delay(HOUR)).await;
    let cancelled = add(&tracked, NewJob::new(7)).await;
    plain.cancel(&cancelled).await.unwrap();
    eventually("all are reported", async || {
        group.stats().await.unwrap().running() == 3
    })
    .await;

    for (state, expected) in [
        (JobState::Dead, dead),
        (JobState::Retrying, retrying),
        (JobState::Done, done),
        (JobState::Running, running),
        (JobState::Waiting, waiting),
        (JobState::Delayed, delayed),
        (JobState::Cancelled, HashSet::from([cancelled])),
    ] {
        let listed = list(&group, state).await;
        assert_eq!(listed.len(), expected.len(), "{state}");
        assert_eq!(HashSet::from_iter(listed), expected, "{state}");
    }
    let stats = group.stats().await.unwrap();
    assert_eq!(
        [
            stats.waiting(),
            stats.retrying(),
            stats.delayed(),
            stats.dead()
        ],
        [6, 3, 3, 3]
    );
    assert_eq!(plain.depth().await.unwrap(), 15);
    for (cursor, limit) in [(Some("junk"), 1), (None, 0), (None, 101)] {
        let refusal = group.jobs(JobState::Done, cursor, limit).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    }
}

#[tokio::test]
async fn many_ended_jobs_go_in_steps_and_never_expire_at_once() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let (group, ended) = (
        queue.group(GROUP),
        format!("{}:tracked:ended", stream_key(&backend)),
    );
    let ttls =
        || [ended.clone(), format!("{ended}:jobs")].map(|key| backend.query::<u64>(("TTL", key)));
    let kept = add(&queue, NewJob::new(0).track(HOUR)).await;
    add_many(&queue.clone().track(HOUR / 2), 0..1_500).await;
    let worker = Running::start(eager(&queue, GROUP).concurrency(256), async |_| Ok(()));
    until_finished(&group).await;
    worker.stop().await;
    assert!(ttls().iter().all(|ttl| *ttl > 1_000_000_000));

    // Lets half an hour pass.
    let age = "for _, member in ipairs(redis.call('ZRANGE', KEYS[1], 0, -2)) do
        redis.call('ZREM', KEYS[1], member)
        redis.call('ZADD', KEYS[1], 0, (string.gsub(member, 'done 1', 'done 0')))
    end";
    let master = |master: &&redis_layers::testing::TestServer| {
        master.try_query(("EXISTS", &ended)) == Ok(true)
    };
    backend
        .masters()
        .find(master)
        .unwrap()
        .run(("EVAL", age, 1, &ended));
    let _worker = Running::start(eager(&queue, GROUP), async |_| Ok(()));
    eventually("one is left", async || {
        backend.query::<u32>(("ZCARD", &ended)) == 1
    })
    .await;
    assert!(ttls().iter().all(|ttl| (3_000..=3_600).contains(ttl)));
    assert_eq!(state_of(&group, &kept).await, Some(JobState::Done));
}
