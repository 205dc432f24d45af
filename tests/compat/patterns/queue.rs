use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryFutureExt;
use tower::{BoxError, service_fn};

use super::first::queue::{NewJob, Schedule};
use super::second::queue as other;
use crate::support::{HOUR, PATIENCE, SIZES, Server, text, until};

/// The value and attempt of each run.
type Runs = Arc<Mutex<Vec<(String, u32)>>>;

/// Runs `$worker` until it has begun `$count` jobs, and gives their runs.
macro_rules! work {
    ($version:ident, $worker:expr, $count:expr, $outcome:expr) => {{
        let runs = Runs::default();
        let noted = Arc::clone(&runs);
        let handler = service_fn(move |job: super::$version::queue::Job<String>| {
            let run = (job.value().clone(), job.attempt());
            noted.lock().unwrap().push(run);
            std::future::ready::<Result<(), &str>>($outcome).map_err(BoxError::from)
        });
        let (seen, count) = (Arc::clone(&runs), $count);
        let enough = async move {
            while seen.lock().unwrap().len() < count {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let working = tokio::time::timeout(PATIENCE, $worker.run(handler, enough));
        working.await.expect("jobs are missing").unwrap();
        std::mem::take(&mut *runs.lock().unwrap())
    }};
}

#[tokio::test]
async fn a_worker_runs_the_jobs_that_the_other_enqueued() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| layers::queue::Queue::new(&redis, "mail"));
    let mut expected = BTreeSet::new();
    for size in SIZES {
        first.enqueue(&text(size)).await.unwrap();
        let delayed = NewJob::new(text(size + 1)).delay(Duration::from_millis(200));
        first.enqueue_job(&delayed).await.unwrap();
        expected.extend([(text(size), 1), (text(size + 1), 1)]);
    }
    let later = NewJob::new(text(1)).delay(HOUR).deduplicate("once", HOUR);
    let original = first.enqueue_job(&later).await.unwrap();
    let again = other::NewJob::new(text(1)).deduplicate("once", HOUR);
    let again = second.enqueue_job(&again).await.unwrap();
    assert!(again.is_duplicate());
    assert_eq!(again.id().as_str(), original.id().as_str());

    let runs = work!(second, second.worker("senders"), expected.len(), Ok(()));
    assert!(runs.len() == expected.len() && BTreeSet::from_iter(runs) == expected);
    let stats = first.group("senders").stats().await.unwrap();
    let counts = [stats.waiting(), stats.running(), stats.delayed()];
    assert_eq!(counts, [0, 0, 1]);
}

#[tokio::test]
async fn retries_and_dead_letters_pass_from_one_to_the_other() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| layers::queue::Queue::new(&redis, "mail"));
    let pause = Duration::from_secs(1);
    for value in SIZES.map(text) {
        first.enqueue(&value).await.unwrap();
        let worker = first.worker("senders").backoff(pause, pause);
        assert!(work!(first, worker, 1, Err("try later")) == [(value.clone(), 1)]);
        let worker = second.worker("senders").max_attempts(2);
        assert!(work!(second, worker, 1, Err("no such address")) == [(value.clone(), 2)]);

        let group = first.group("senders");
        let letters = group.dead_letters(0, 10).await.unwrap();
        assert_eq!((letters.len(), letters[0].attempts()), (1, 2));
        assert!(letters[0].reason().contains("no such address"));
        assert!(letters[0].value().unwrap() == value);

        assert!(group.requeue(letters[0].id()).await.unwrap());
        assert!(work!(second, second.worker("senders"), 1, Ok(())) == [(value, 1)]);
        let is_empty = async || group.stats().await.unwrap().depth() == 0;
        until("the job is acknowledged", is_empty).await;
    }
}

#[tokio::test]
async fn a_list_gives_what_the_other_pushed_in_order() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| {
        layers::queue::ListQueue::<String>::new(&redis, "thumbnails")
    });
    for size in SIZES {
        first.push(&text(size)).await.unwrap();
    }
    for size in SIZES {
        assert!(second.try_pop().await.unwrap() == Some(text(size)));
    }
}

fn values(runs: Vec<(String, u32)>) -> Vec<String> {
    runs.into_iter().map(|(value, _)| value).collect()
}

#[tokio::test]
async fn a_batch_with_keys_passes_from_one_to_the_other_in_order() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| layers::queue::Queue::new(&redis, "mail"));
    let keyed = |value: &str| NewJob::new(value.to_owned()).ordering_key("k");
    let jobs = [
        keyed("a"),
        keyed("b").priority(1),
        keyed("c").unique("c"),
        keyed("d"),
    ];
    let (follow_up, _jobs) = first.enqueue_batch(jobs, "after".to_owned()).await.unwrap();
    let again = other::NewJob::new(String::new()).unique("c");
    assert!(second.enqueue_job(&again).await.unwrap().is_duplicate());

    // Each goes on with the line that the other has moved up.
    let mut order = Vec::new();
    while first.depth().await.unwrap() > 0 {
        order.extend(values(work!(second, second.worker("senders"), 1, Ok(()))));
        if first.depth().await.unwrap() > 0 {
            order.extend(values(work!(first, first.worker("senders"), 1, Ok(()))));
        }
    }
    assert_eq!(order, ["a", "b", "c", "d", "after"]);
    let id = follow_up.id().as_str().parse().unwrap();
    let status = second.group("senders").status(&id).await.unwrap().unwrap();
    assert!(status.headers().any(|header| header == ("batch-done", "4")));
    assert!(!second.enqueue_job(&again).await.unwrap().is_duplicate());
}

#[tokio::test]
async fn workers_of_both_share_the_lines_of_a_backlog() {
    const JOBS: usize = 2_000;
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| layers::queue::Queue::new(&redis, "mail"));
    let job = |value: usize| NewJob::new(value).ordering_key((value % 50).to_string());
    let outcomes = first.enqueue_many((0..JOBS).map(job)).await;
    assert!(outcomes.iter().all(Result::is_ok));

    let runs = Arc::new(Mutex::new(Vec::new()));
    macro_rules! run {
        ($queue:ident) => {{
            let noted = Arc::clone(&runs);
            let is_drained = until("all have run", async || $queue.depth().await.unwrap() == 0);
            $queue.worker("senders").run_fn(
                move |job| {
                    noted.lock().unwrap().push(*job.value());
                    async { Ok(()) }
                },
                is_drained,
            )
        }};
    }
    let (one, another) = tokio::join!(run!(first), run!(second));
    assert!(one.is_ok() && another.is_ok());
    let runs: Vec<usize> = runs.lock().unwrap().clone();
    for key in 0..50 {
        let line = runs.iter().copied().filter(|value| value % 50 == key);
        assert!(line.eq((key..JOBS).step_by(50)), "key {key}");
    }
}

#[tokio::test]
async fn a_tracked_dead_letter_is_requeued_by_the_other() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| layers::queue::Queue::<String>::new(
        &redis, "mail"
    ));
    let job = NewJob::new("a".to_owned())
        .ordering_key("k")
        .unique("a")
        .header("x", "y");
    let id = first.enqueue_job(&job).await.unwrap().id().clone();
    let worker = first.worker("senders").max_attempts(1);
    work!(first, worker, 1, Err("no such address"));

    let group = second.group("senders");
    let letter = &group.dead_letters(0, 9).await.unwrap()[0];
    assert!(group.requeue(letter.id()).await.unwrap());
    let runs = work!(first, first.worker("senders"), 1, Ok(()));
    assert_eq!(runs, [("a".to_owned(), 1)]);
    let status = first.group("senders").status(&id).await.unwrap().unwrap();
    assert_eq!(status.state().to_string(), "done");
    assert!(status.headers().eq([("x", "y")]));
    assert!(!first.enqueue_job(&job).await.unwrap().is_duplicate());
}

#[tokio::test]
async fn a_worker_skips_the_jobs_that_the_other_cancelled() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| layers::queue::Queue::<String>::new(
        &redis, "mail"
    ));
    let job = |value: &str| NewJob::new(value.to_owned());
    for job in [job("kept"), job("plain"), job("tracked").track(HOUR)] {
        let id = first.enqueue_job(&job).await.unwrap().id().to_string();
        if first.depth().await.unwrap() > 1 {
            assert!(second.cancel(&id.parse().unwrap()).await.unwrap());
        }
    }
    first.enqueue(&"later".to_owned()).await.unwrap();
    let runs = work!(first, first.worker("senders").concurrency(1), 2, Ok(()));
    assert_eq!(values(runs), ["kept", "later"]);
    assert_eq!(second.depth().await.unwrap(), 0);
}

#[tokio::test]
async fn groups_that_the_other_creates_and_deletes_lose_and_hold_nothing() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| layers::queue::Queue::new(&redis, "mail"));
    for name in ["senders", "old"] {
        first.group(name).create().await.unwrap();
    }
    let job = |value: usize| NewJob::new(value.to_string()).unique(value.to_string());
    let outcomes = first.enqueue_many((0..600).map(job)).await;
    assert!(outcomes.iter().all(Result::is_ok));
    second.group("new").create().await.unwrap();
    assert!(second.group("old").delete().await.unwrap());
    first.enqueue_job(&job(600)).await.unwrap();

    assert_eq!(
        work!(first, first.worker("senders"), 601, Ok(())).len(),
        601
    );
    // The release gives a new group only the jobs that come after it.
    let is_drained = until("all have run", async || first.depth().await.unwrap() == 0);
    let worker = first.worker("new");
    worker.run_fn(async |_| Ok(()), is_drained).await.unwrap();
    let held = |key: &Vec<u8>| {
        [&b":unique"[..], b":bodies"]
            .iter()
            .any(|it| key.ends_with(it))
    };
    assert!(!server.keys().iter().any(held));
    let again = other::NewJob::new(String::new()).unique("0");
    assert!(!second.enqueue_job(&again).await.unwrap().is_duplicate());
}

#[tokio::test]
async fn workers_of_both_enqueue_each_tick_once() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| {
        layers::queue::Queue::<u32>::new(&redis, "mail")
    });
    // This group has no workers, so it keeps all that was enqueued.
    let witness = second.group("witness");
    witness.create().await.unwrap();
    let pause = Duration::from_millis(100);
    first
        .schedule("often", Schedule::every(pause), 1)
        .await
        .unwrap();
    let berlin = Schedule::cron("30 2 1 1 *").time_zone("Europe/Berlin");
    first.schedule("yearly", berlin.clone(), 2).await.unwrap();

    let ticks = |count| {
        let witness = &witness;
        until("it has ticked", async move || {
            witness.stats().await.unwrap().waiting() >= count
        })
    };
    let (one, another) = tokio::join!(
        first.worker("senders").run_fn(async |_| Ok(()), ticks(6)),
        second.worker("senders").run_fn(async |_| Ok(()), ticks(12)),
    );
    assert!(one.is_ok() && another.is_ok());
    let page = witness
        .jobs(other::JobState::Waiting, None, 100)
        .await
        .unwrap();
    let headers = page.jobs().iter().flat_map(|job| job.headers());
    let ticks = headers.filter(|(name, _)| *name == "tick");
    let ticks = Vec::from_iter(ticks.map(|(_, tick)| tick.parse::<u64>().unwrap()));
    assert!(ticks.len() >= 12 && ticks.windows(2).all(|pair| pair[1] == pair[0] + 100));

    assert!(second.unschedule("often").await.unwrap());
    let listed = second.schedules(0, 9).await.unwrap();
    assert_eq!(listed[0].schedule().to_string(), berlin.to_string());
}
