//! Queues, under hostile names.

use std::future::pending;
use std::time::Duration;

use redis_layers::queue::{GiveUp, Job, JobState, ListQueue, NewJob, Queue, Schedule};
use serde_json::{Value, json};

use super::{Console, HOSTILE, column};
use crate::support::{Admin, Backend, eventually};

const HOUR: Duration = Duration::from_secs(3600);
const NAME: (&str, &str) = ("name", HOSTILE);
const GROUP: (&str, &str) = ("group", HOSTILE);

async fn start() -> (Queue<String>, Console) {
    let redis = Backend::shared().connect().await;
    let queue = Queue::new(&redis, HOSTILE);
    queue.group(HOSTILE).create().await.unwrap();
    (queue, Console::new(&redis).await)
}

/// Runs a worker during `checks`. A job's text says what becomes of it.
async fn with_worker(queue: &Queue<String>, checks: impl Future<Output = ()>) {
    let handle = async |job: Job<String>| match job.value().as_str() {
        "die" => Err(GiveUp::new(HOSTILE).into()),
        "fail" => Err("try later".into()),
        "flaky" if job.attempt() == 1 => Err("try later".into()),
        "hang" => {
            let _ = job.set_progress(&json!({ "step": 3 })).await;
            job.cancelled().await;
            Ok(())
        }
        _ => Ok(()),
    };
    let worker = queue.worker(HOSTILE).name("web:1").backoff(HOUR, HOUR);
    tokio::select! {
        () = checks => {}
        ended = worker.concurrency(2).run_fn(handle, pending::<()>()) => panic!("{ended:?}"),
    }
}

/// A plain job and a tracked one.
async fn enqueue_both(queue: &Queue<String>, text: &str, delay: Duration) -> [String; 2] {
    let job = || NewJob::new(text.to_owned()).delay(delay);
    let ids = [
        queue.enqueue_job(&job()).await,
        queue.enqueue_job(&job().track(HOUR)).await,
    ];
    ids.map(|enqueued| enqueued.unwrap().id().to_string())
}

impl Console {
    async fn group(&self, state: &str) -> Value {
        self.page(&[("page", "group"), NAME, GROUP, ("state", state)])
            .await
    }

    async fn wait_for(&self, count: usize, state: &str) -> Value {
        let has_them = async || self.group(state).await["jobs"].as_array().unwrap().len() == count;
        eventually(&format!("{count} jobs are {state}"), has_them).await;
        self.group(state).await
    }

    async fn act_on(&self, action: &str, id: &str) -> u16 {
        self.act(&[("action", action), NAME, GROUP, ("id", id)])
            .await
            .0
    }

    /// The total from which the browser draws the throughput.
    async fn worked_off(&self) -> u64 {
        let html = self.html(&[("page", "queue"), NAME]).await;
        let (before, _) = html.split_once("\" data-unit=\"jobs/s\"").unwrap();
        before.rsplit('"').next().unwrap().parse().unwrap()
    }
}

#[tokio::test]
async fn dead_jobs_are_shown_retried_and_discarded() {
    let (queue, console) = start().await;
    let [plain, tracked] = enqueue_both(&queue, "die", Duration::ZERO).await;
    enqueue_both(&queue, "die", Duration::ZERO).await;
    with_worker(&queue, async { drop(console.wait_for(4, "Dead").await) }).await;

    let job = console
        .page(&[("page", "job"), NAME, GROUP, ("id", &tracked)])
        .await;
    assert_eq!(
        (&job["error"], &job["payload"]),
        (&json!(HOSTILE), &json!("\"die\""))
    );
    assert_eq!(
        console.page(&[("page", "queues")]).await["groups"][0]["dead"],
        4
    );

    assert_eq!(
        [
            console.act_on("discard", &plain).await,
            console.act_on("retry", &plain).await
        ],
        [200, 404]
    );
    assert_eq!(console.act_on("retry", &tracked).await, 200);
    assert_eq!(
        console.act(&[("action", "retry_all"), NAME, GROUP]).await.1,
        "Retried 2 jobs."
    );
    assert_eq!(
        console
            .act(&[("action", "retry_all"), NAME, ("group", "typo")])
            .await
            .0,
        404
    );
    let stats = queue.group(HOSTILE).stats().await.unwrap();
    assert_eq!((stats.dead(), stats.depth()), (0, 3));
}

#[tokio::test]
async fn delayed_and_retrying_jobs_and_schedules_run_now() {
    let (queue, console) = start().await;
    let ids = enqueue_both(&queue, "fail", HOUR).await;
    let yearly = Schedule::every(365 * 24 * HOUR);
    queue
        .schedule(HOSTILE, yearly, "fine".to_owned())
        .await
        .unwrap();
    let schedules = async || console.page(&[("page", "queue"), NAME]).await["schedules"].clone();
    let before = schedules().await;
    assert_eq!(column(&before, "name"), json!([HOSTILE]));
    assert_eq!(column(&before, "error"), json!([null]));

    let checks = async {
        for attempts in [1, 2] {
            for id in &ids {
                assert_eq!(console.act_on("run_job", id).await, 200);
            }
            let tried = async || column(&console.group("retrying").await["jobs"], "attempts");
            eventually("both are tried", async || {
                tried().await == json!([attempts, attempts])
            })
            .await;
        }
        let run = async |name| {
            console
                .act(&[("action", "run_schedule"), NAME, ("schedule", name)])
                .await
                .0
        };
        assert_eq!([run(HOSTILE).await, run("typo").await], [200, 404]);
        let done = console.wait_for(1, "done").await;
        assert_eq!(
            console
                .act_on("run_job", done["jobs"][0]["id"].as_str().unwrap())
                .await,
            404
        );
    };
    with_worker(&queue, checks).await;
    assert_eq!(schedules().await, before);
}

#[tokio::test]
async fn the_error_of_a_job_that_then_succeeded_is_not_current() {
    let (queue, console) = start().await;
    let job = NewJob::new("flaky".to_owned()).track(HOUR);
    let id = queue.enqueue_job(&job).await.unwrap().id().to_string();
    let checks = async {
        assert_eq!(
            console.wait_for(1, "retrying").await["jobs"][0]["error"],
            "try later"
        );
        assert_eq!(console.act_on("run_job", &id).await, 200);
        console.wait_for(1, "done").await;
    };
    with_worker(&queue, checks).await;
    let job = console
        .page(&[("page", "job"), NAME, GROUP, ("id", &id)])
        .await;
    assert_eq!(
        (&job["error"], &job["error_of_an_earlier_attempt"]),
        (&json!(null), &json!("try later"))
    );
}

#[tokio::test]
async fn workers_and_progress_are_shown_and_a_running_job_is_cancelled() {
    let (queue, console) = start().await;
    let checks = async {
        let is_idle = async || {
            column(&console.group("running").await["workers"], "status") == json!(["idle"])
        };
        eventually("a worker that has had no job is shown", is_idle).await;
        let [plain, tracked] = enqueue_both(&queue, "hang", Duration::ZERO).await;
        let worker = &console.wait_for(2, "running").await["workers"][0];
        assert_eq!(
            (&worker["name"], &worker["jobs_held"]),
            (&json!("web:1"), &json!(2))
        );
        let job = async || {
            console
                .page(&[("page", "job"), NAME, GROUP, ("id", &tracked)])
                .await
        };
        eventually("it has progress", async || {
            job().await["progress"] == r#"{"step":3}"#
        })
        .await;

        assert_eq!(
            [
                console.act_on("cancel", &plain).await,
                console.act_on("cancel", &tracked).await
            ],
            [404, 200]
        );
        console.wait_for(1, "cancelled").await;
    };
    with_worker(&queue, checks).await;
}

#[tokio::test]
async fn a_paused_group_takes_nothing_and_throughput_counts_both_kinds_of_job() {
    let (queue, console) = start().await;
    assert_eq!(
        console.act(&[("action", "pause"), NAME, GROUP]).await.0,
        200
    );
    for _ in 0..30 {
        enqueue_both(&queue, HOSTILE, Duration::ZERO).await;
    }
    let checks = async {
        let first = console.group("waiting").await;
        assert_eq!(
            (&first["status"], &first["depth"]),
            (&json!("paused"), &json!(60))
        );
        let next = ("from", first["next"].as_str().unwrap());
        let rest = console.page(&[("page", "group"), NAME, GROUP, next]).await;
        assert_eq!(rest["jobs"].as_array().unwrap().len(), 10);
        assert_eq!(console.worked_off().await, 0);

        assert_eq!(
            console.act(&[("action", "resume"), NAME, GROUP]).await.0,
            200
        );
        eventually("all are counted", async || console.worked_off().await == 60).await;
    };
    with_worker(&queue, checks).await;
    assert_eq!(
        queue
            .group(HOSTILE)
            .jobs(JobState::Done, None, 100)
            .await
            .unwrap()
            .jobs()
            .len(),
        30
    );
}

#[tokio::test]
async fn jobs_that_no_group_has_yet_and_list_queues_are_shown() {
    let redis = Backend::shared().connect().await;
    Queue::new(&redis, "new").enqueue(&7).await.unwrap();
    Queue::new(&redis, &"é".repeat(40))
        .enqueue(&7)
        .await
        .unwrap();
    ListQueue::new(&redis, HOSTILE).push(&7).await.unwrap();
    let console = Console::new(&redis).await;
    let page = console.page(&[("page", "queues")]).await;
    assert_eq!(
        page["list_queues"],
        json!([{ "queue": HOSTILE, "waiting": 1 }])
    );
    assert_eq!(
        column(&page["groups"], "status"),
        json!(["not created", null])
    );
    let group = ("group", page["groups"][0]["group"].as_str().unwrap());
    let jobs = console
        .page(&[("page", "group"), ("name", "new"), group])
        .await;
    assert_eq!(column(&jobs["jobs"], "payload"), json!(["7"]));
}

#[tokio::test]
async fn a_schedule_that_cannot_tick_shows_why() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let (queue, console) = (Queue::new(&redis, "q"), Console::new(&redis).await);
    let berlin = Schedule::cron("* * * * * *").time_zone("Europe/Berlin");
    queue.schedule("s", berlin, String::new()).await.unwrap();
    let definitions = format!("{}:queue1:q:{{q}}:schedules:jobs", backend.prefix());
    let stored: String = backend.query(("HGET", &definitions, "s"));
    backend.run((
        "HSET",
        definitions,
        "s",
        stored.replace("Europe/Berlin", "Mars/Olympus"),
    ));
    let is_shown = eventually("the cause shows", async || {
        let page = console.page(&[("page", "queue"), ("name", "q")]).await;
        column(&page["schedules"], "error")
            .to_string()
            .contains("time zone")
    });
    with_worker(&queue, is_shown).await;
}

#[cfg(feature = "outbox")]
#[tokio::test]
async fn a_queue_shows_what_its_outboxes_have_relayed() {
    let ((queue, console), table) = (start().await, crate::support::Table::default());
    let outbox = redis_layers::outbox::Outbox::new(&queue, HOSTILE, table.clone());
    for _ in 0..3 {
        table.commit(outbox.row(String::new()).unwrap());
    }
    let is_relayed = eventually("they are relayed", async || table.is_empty());
    outbox.relay(is_relayed).await.unwrap();
    let page = console.page(&[("page", "queue"), NAME]).await;
    let row = &page["outboxes"][0];
    let shown = json!([row["name"], row["relayed"], row["set_aside"]]);
    assert_eq!(shown, json!([HOSTILE, 3, 0]));
}
