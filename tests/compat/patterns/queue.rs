use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryFutureExt;
use tower::{BoxError, service_fn};

// For `work!` in the module below.
use {::current, ::release};

use super::first::queue::NewJob;
use crate::support::{HOUR, SIZES, Server, text, until};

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
        let working = tokio::time::timeout(crate::support::PATIENCE, $worker.run(handler, enough));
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
    let again = super::second::queue::NewJob::new(text(1)).deduplicate("once", HOUR);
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

/// Only the working tree has tracked jobs, so these are the same in both orders.
mod tracked {
    use ::current::queue::{JobState, NewJob, Queue, Schedule};

    use super::*;
    use crate::support::PATIENCE;

    async fn queues(server: &Server) -> (release::queue::Queue<String>, Queue<String>) {
        let old = release::Redis::builder()
            .timeout(PATIENCE)
            .connect(server.url());
        let new = current::Redis::builder()
            .timeout(PATIENCE)
            .connect(server.url());
        (
            release::queue::Queue::new(&old.await.unwrap(), "mail"),
            Queue::new(&new.await.unwrap(), "mail"),
        )
    }

    #[tokio::test]
    async fn the_releases_worker_leaves_them_to_ours() {
        let server = Server::start().await;
        let (old, new) = queues(&server).await;
        let keyed = |value: &str| NewJob::new(value.to_owned()).ordering_key("k");
        let jobs = [keyed("a"), keyed("b").priority(1), keyed("c")];
        new.enqueue_batch(jobs, "after".to_owned()).await.unwrap();
        new.schedule("s", Schedule::every(HOUR * 24 * 365), String::new())
            .await
            .unwrap();
        for _ in 0..2 {
            new.enqueue(&"plain".to_owned()).await.unwrap();
            let runs = work!(release, old.worker("senders"), 1, Ok(()));
            assert_eq!(runs, [("plain".to_owned(), 1)]);
            old.trim().await.unwrap();
            // The release knows nothing of the group's tracked jobs, and must not delete them.
            assert!(old.group("senders").delete().await.unwrap());
        }

        let runs = work!(current, new.worker("senders"), 4, Ok(()));
        assert_eq!(
            Vec::from_iter(runs.iter().map(|run| &run.0)),
            ["a", "b", "c", "after"]
        );
        assert_eq!(new.schedules(0, 9).await.unwrap().len(), 1);
    }

    #[tokio::test]
    async fn the_release_requeues_a_tracked_dead_letter_as_a_plain_job() {
        let server = Server::start().await;
        let (old, new) = queues(&server).await;
        let job = NewJob::new("a".to_owned())
            .ordering_key("k")
            .header("x", "y");
        let id = new.enqueue_job(&job).await.unwrap().id().clone();
        work!(
            current,
            new.worker("senders").max_attempts(1),
            1,
            Err("no such address")
        );

        let letter = &old.group("senders").dead_letters(0, 9).await.unwrap()[0];
        assert_eq!(
            (letter.id().as_str(), letter.value().unwrap()),
            (id.as_str(), "a".to_owned())
        );
        assert!(old.group("senders").requeue(letter.id()).await.unwrap());
        let status = new.group("senders").status(&id).await.unwrap().unwrap();
        assert_eq!(status.state(), JobState::Retrying);
        assert_eq!(
            work!(release, old.worker("senders"), 1, Ok(())),
            [("a".to_owned(), 1)]
        );
    }

    #[tokio::test]
    async fn the_releases_worker_skips_a_plain_job_that_we_cancelled() {
        let server = Server::start().await;
        let (old, new) = queues(&server).await;
        let cancelled = old.enqueue(&"cancelled".to_owned()).await.unwrap();
        assert!(
            new.cancel(&cancelled.id().as_str().parse().unwrap())
                .await
                .unwrap()
        );
        old.enqueue(&"kept".to_owned()).await.unwrap();
        assert_eq!(
            work!(release, old.worker("senders"), 1, Ok(())),
            [("kept".to_owned(), 1)]
        );
        assert_eq!(old.depth().await.unwrap(), 0);
    }
}
