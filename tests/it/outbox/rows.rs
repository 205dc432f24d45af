//! Which rows become jobs, and when.

use std::time::SystemTime;

use super::*;
use crate::support::{FaultProxy, Log};

#[tokio::test]
async fn only_a_commit_enqueues_also_after_rows_with_later_ids() {
    let rig = Rig::on(&Backend::shared()).await;
    // So each commit has to wake it.
    let _relay = relay(&rig.outbox.clone().poll_interval(HOUR));
    let (mut slow, mut undone) = (
        rig.pool.begin().await.unwrap(),
        rig.pool.begin().await.unwrap(),
    );
    rig.outbox.add(&mut slow, 1).await.unwrap();
    rig.outbox.add(&mut undone, 2).await.unwrap();
    rig.commit([3]).await;
    rig.until_rows(0).await;
    assert_eq!(rig.enqueued().await, [3]);

    undone.rollback().await.unwrap();
    slow.commit().await.unwrap();
    rig.until_rows(0).await;
    assert_eq!(rig.enqueued().await, [3, 1]);
}

#[tokio::test]
async fn every_option_works_as_in_a_direct_enqueue() {
    let job = NewJob::new;
    let jobs = [
        job(0),
        job(1).delay(HOUR),
        job(2).delay_until(SystemTime::now() + 2 * HOUR),
        job(3).delay_until(SystemTime::UNIX_EPOCH - HOUR),
        job(4).deduplicate("d\0", HOUR),
        job(5).deduplicate("d\0", HOUR),
        job(6).track(Duration::ZERO),
        job(7).priority(-3).header("A", "b &\n"),
        job(8).ordering_key("k é").key_concurrency(2),
        job(9).ordering_key("k é").key_concurrency(2),
        job(10).unique("u"),
        job(11).unique("u"),
        job(12).debounce("b", HOUR),
        job(13).debounce("b", 3 * HOUR),
    ];
    let (backend, other) = (Backend::shared(), Backend::shared());
    let (rig, direct) = (
        Rig::on(&backend).await,
        Queue::new(&other.connect().await, "jobs"),
    );
    direct
        .enqueue_many(jobs.clone())
        .await
        .into_result()
        .unwrap();
    rig.commit(jobs).await;
    let _relay = relay(&rig.outbox);
    rig.until_rows(0).await;

    let describe = |job: &JobStatus<u32>| {
        let hours = job
            .due_at()
            .map(|due| due.duration_since(SystemTime::now() - HOUR / 2));
        let hours = hours.map(|left| left.unwrap().as_secs() / 3600);
        let options = (
            job.priority(),
            job.ordering_key(),
            Vec::from_iter(job.headers()),
        );
        format!("{:?} {hours:?} {options:?}", job.value().unwrap())
    };
    for (state, count) in [(JobState::Waiting, 8), (JobState::Delayed, 3)] {
        let expected = listed(&direct, state, describe).await;
        assert_eq!(expected.len(), count);
        assert_eq!(listed(&rig.queue, state, describe).await, expected);
    }
    // These show how long a job is kept, and how many of a key may run.
    let stored = |backend: &Backend| {
        let key = format!("{}:queue1:jobs:{{jobs}}:tracked:jobs", backend.prefix());
        let options = |record: &String| record.split(' ').skip(7).collect::<String>();
        let mut all = Vec::from_iter(
            backend
                .query::<Vec<String>>(("HVALS", key))
                .iter()
                .map(options),
        );
        all.sort();
        all
    };
    assert_eq!(stored(&backend), stored(&other));
}

#[tokio::test]
async fn a_row_that_can_never_be_enqueued_is_set_aside_and_holds_up_nothing() {
    let (log, backend) = (Log::capture(), Backend::shared());
    let rig = Rig::on(&backend).await;
    backend.run((
        "LPUSH",
        format!("{}:queue1:jobs:{{jobs}}:seen:taken", backend.prefix()),
        1,
    ));
    rig.commit([
        keyed(0),
        keyed(1_000_000),
        keyed(3).deduplicate("taken", HOUR),
    ])
    .await;
    for (id, job) in [
        ("a", "nonsense"),
        ("b", "{\"format\":2}\n11"),
        (
            "c",
            "{\"format\":1,\"tracked\":{\"ordering_key\":\"\"}}\n11",
        ),
        ("d e", "{\"format\":1}\n11"),
    ] {
        let insert =
            sqlx::query("INSERT INTO redis_layers_outbox (id, label, job) VALUES ($1, $2, $3)");
        let insert = insert
            .bind(id)
            .bind(rig.outbox.label())
            .bind(job.as_bytes());
        insert.execute(&rig.pool).await.unwrap();
    }
    rig.commit([keyed(7), keyed(1)]).await;

    let stricter = rig.queue.clone().max_job_size(3);
    let relaying = relay(&Outbox::new(
        &stricter,
        "main",
        PostgresStore::new(rig.pool.clone()),
    ));
    rig.until_rows(0).await;
    assert_eq!(rig.enqueued().await, [0, 7, 1]);
    assert_eq!(
        rig.count("SELECT count(error) FROM redis_layers_outbox")
            .await,
        6
    );
    eventually("each is logged", async || {
        log.count("cannot be enqueued") == 6
    })
    .await;
    drop(relaying);

    let again = "UPDATE redis_layers_outbox SET error = NULL WHERE error LIKE '%bytes%'";
    sqlx::query(again).execute(&rig.pool).await.unwrap();
    let _relay = relay(&rig.outbox);
    rig.until_rows(0).await;
    assert_eq!(rig.enqueued().await, [0, 7, 1, 1_000_000]);
}

#[tokio::test]
async fn a_full_backlog_leaves_rows_in_the_table() {
    let queue = Queue::new(&Backend::shared().connect().await, "jobs");
    let rig = Rig::with(queue.max_backlog(3)).await;
    rig.commit((0..40).map(|value| NewJob::new(value).ordering_key("k")))
        .await;
    let _relay = relay(&rig.outbox);
    rig.until_rows(37).await;
    assert_eq!(rig.enqueued().await, [0, 1, 2]);

    let (sender, mut values) = tokio::sync::mpsc::unbounded_channel();
    let handler =
        move |job: redis_layers::queue::Job<u32>| std::future::ready(sender.send(job.into_value()));
    let in_order = async {
        for value in 0..40 {
            assert_eq!(soon("a job", values.recv()).await, Some(value));
        }
    };
    rig.queue.worker("g").run(handler, in_order).await.unwrap();
}

#[tokio::test]
async fn outboxes_share_a_table_and_large_jobs_come_in_small_batches() {
    let backend = Backend::shared();
    let rig = Rig::on(&backend).await;
    let store = PostgresStore::new(rig.pool.clone()).notify(false);
    let texts = Queue::<String>::new(&backend.connect().await, "texts");
    let outbox = Outbox::new(&texts, "main", store.clone());
    let mut connection = rig.pool.acquire().await.unwrap();
    let large = vec!["x".repeat(1_000_000); 7];
    outbox.add_many(&mut connection, large).await.unwrap();
    rig.commit([1]).await;
    assert_eq!(store.oldest(outbox.label(), 100).await.unwrap().len(), 5);

    let has_finished = eventually("the turn has ended", async || {
        rig.rows().await == 1
            && !backend
                .keys()
                .iter()
                .any(|key| key.ends_with(":outbox:main"))
    });
    outbox.relay(has_finished).await.unwrap();
    assert_eq!(texts.depth().await.unwrap(), 7);
}

#[tokio::test]
async fn an_idle_relay_asks_redis_nothing_and_outlasts_its_connections() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let rig = Rig::on(proxy.backend()).await;
    let store = PostgresStore::new(rig.pool.clone()).notify(false);
    let polling = Outbox::new(&rig.queue, "main", store).poll_interval(Duration::from_millis(1));
    let before = proxy.round_trips();
    let statements = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()";
    let has_polled = eventually("it has polled", async || rig.count(statements).await > 500);
    polling.relay(has_polled).await.unwrap();
    // A new handle asks about its server.
    assert!(proxy.round_trips() - before <= 2);

    let _relay = relay(&rig.outbox.clone().poll_interval(HOUR));
    let end_listeners = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity \
        WHERE datname = current_database() AND query LIKE 'LISTEN%'";
    eventually("it listens", async || rig.count(end_listeners).await == 1).await;
    rig.commit([1]).await;
    rig.until_rows(0).await;
}

#[tokio::test]
async fn mistakes_are_clear_errors_and_write_nothing() {
    let rig = Rig::on(&Backend::shared()).await;
    let mut connection = rig.pool.acquire().await.unwrap();
    let store = || PostgresStore::new(rig.pool.clone());
    let small = Outbox::new(&rig.queue.clone().max_job_size(1), "main", store());
    for (job, kind) in [
        (NewJob::new(10), ErrorKind::TooLarge),
        (NewJob::new(1).ordering_key(""), ErrorKind::InvalidInput),
        (NewJob::new(1).key_concurrency(2), ErrorKind::Config),
    ] {
        let refusal = small.add_many(&mut connection, [NewJob::new(0), job]).await;
        assert_eq!(refusal.unwrap_err().kind(), kind);
    }
    for (outbox, option) in [
        (Outbox::new(&rig.queue, "", store()), "name"),
        (
            Outbox::new(&rig.queue.clone().max_backlog(0), "main", store()),
            "max_backlog",
        ),
        (
            rig.outbox.clone().poll_interval(Duration::ZERO),
            "poll_interval",
        ),
    ] {
        for error in [
            outbox.clone().validate().unwrap_err(),
            outbox.add(&mut connection, 1).await.unwrap_err(),
            outbox.relay(pending::<()>()).await.unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::Config);
            assert!(error.to_string().contains(option), "{error}");
        }
    }
    assert_eq!(rig.rows().await, 0);

    let drop_table = sqlx::query("DROP TABLE redis_layers_outbox");
    drop_table.execute(&rig.pool).await.unwrap();
    let error = rig.outbox.add(&mut connection, 1).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Application);
    assert!(error.to_string().contains("SCHEMA"), "{error}");
}

#[tokio::test]
async fn a_table_that_keeps_its_rows_is_reported_and_doubles_no_job() {
    let (log, rig) = (Log::capture(), Rig::on(&Backend::shared()).await);
    let keep = "CREATE RULE keep AS ON DELETE TO redis_layers_outbox DO INSTEAD NOTHING";
    sqlx::query(keep).execute(&rig.pool).await.unwrap();
    rig.commit([1, 2]).await;
    let _relay = relay(&rig.outbox);
    eventually("it is logged", async || log.count("told to remove") > 0).await;
    let mend = sqlx::query("DROP RULE keep ON redis_layers_outbox");
    mend.execute(&rig.pool).await.unwrap();
    rig.until_rows(0).await;
    assert_eq!(rig.enqueued().await, [1, 2]);
}
