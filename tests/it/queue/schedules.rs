//! Schedules.

use std::future::pending;
use std::time::{SystemTime, UNIX_EPOCH};

use redis_layers::ErrorKind;
use redis_layers::queue::{MissedTicks, Schedule};

use super::*;
use crate::support::{Child, Log, Part};

const HOUR_MS: u64 = 3_600_000;

fn tick_of<'a>(mut headers: impl Iterator<Item = (&'a str, &'a str)>) -> u64 {
    headers
        .find(|(name, _)| *name == "tick")
        .unwrap()
        .1
        .parse()
        .unwrap()
}

fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

async fn waiting_ticks(group: &Group<u32>) -> Vec<u64> {
    let page = group.jobs(JobState::Waiting, None, 100).await.unwrap();
    page.jobs()
        .iter()
        .map(|job| tick_of(job.headers()))
        .collect()
}

#[tokio::test]
async fn three_schedulers_with_one_killed_fire_every_tick_once() {
    const TEST: &str = "queue::schedules::three_schedulers_with_one_killed_fire_every_tick_once";
    if let Some(part) = Part::of_this_process() {
        let queue = Queue::<u32>::new(&part.connect().await, "jobs");
        let often = Schedule::every(ms(100)).missed_ticks(MissedTicks::All);
        queue.schedule("often", often, 0).await.unwrap();
        part.say("declared");
        let worker = queue
            .worker(GROUP)
            .run_fn(async |_| Ok(()), pending::<()>());
        return worker.await.unwrap();
    }
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    // This group has no workers, so it keeps all that was enqueued.
    let witness = queue.group("witness");
    witness.create().await.unwrap();
    let mut children = Vec::from_iter((0..3).map(|_| Child::spawn(TEST, &backend, "scheduler")));
    for child in &mut children {
        child.hear().await.unwrap();
    }
    for _ in 0..2 {
        let goal = witness.stats().await.unwrap().waiting() + 5;
        eventually("more ticks", async || {
            witness.stats().await.unwrap().waiting() >= goal
        })
        .await;
        children.remove(0).kill().await;
    }
    let ticks = waiting_ticks(&witness).await;
    assert!(
        ticks.len() >= 10 && ticks.windows(2).all(|pair| pair[1] == pair[0] + 100),
        "{ticks:?}"
    );
}

#[tokio::test]
async fn a_cron_schedule_ticks_on_time_while_its_worker_is_full() {
    let queue = queue_on(&Backend::shared()).await;
    let job = NewJob::new(5).header("a", "b");
    let schedule = Schedule::cron(" *  * * * * * ").time_zone("asia/kathmandu");
    queue.schedule("each second", schedule, job).await.unwrap();
    let mut worker = Driven::start(queue.worker(GROUP).concurrency(1));
    let held = worker.next().await;
    let first = tick_of(held.job.headers());
    assert!(first % 1000 == 0 && unix_ms(held.job.id().enqueued_at()) >= first);
    assert_eq!(
        [held.job.header("schedule"), held.job.header("a")],
        [Some("each second"), Some("b")]
    );
    let group = queue.group(GROUP);
    eventually("the next tick", async || {
        waiting_ticks(&group).await.first() == Some(&(first + 1000))
    })
    .await;
}

#[tokio::test]
async fn missed_ticks_are_treated_as_chosen() {
    let hourly = || Schedule::cron("0 * * * *");
    // A tick of the last seconds is not missed, which would add one to each count.
    let is_clear =
        async || (11_000..HOUR_MS - 5_000).contains(&(unix_ms(SystemTime::now()) % HOUR_MS));
    eventually("the full hour is some way off", is_clear).await;
    for (schedule, hours_ago) in [
        (hourly(), &[1][..]),
        (Schedule::every(HOUR), &[1]),
        (hourly().missed_ticks(MissedTicks::All), &[3, 2, 1]),
        (hourly().missed_ticks(MissedTicks::Skip), &[]),
    ] {
        let backend = Backend::shared();
        let queue = queue_on(&backend).await;
        queue.group("witness").create().await.unwrap();
        queue.schedule("s", schedule.clone(), 0).await.unwrap();
        let next_tick = async || unix_ms(queue.schedules(0, 1).await.unwrap()[0].next_tick());
        let next = next_tick().await;
        backend.run((
            "ZADD",
            format!("{}:schedules", stream_key(&backend)),
            next - 3 * HOUR_MS,
            "s",
        ));
        // As at the start after an outage.
        queue.schedule("s", schedule, 0).await.unwrap();

        let _worker = Running::start(eager(&queue, GROUP), async |_| Ok(()));
        eventually("it has caught up", async || next_tick().await == next).await;
        let expected = Vec::from_iter(hours_ago.iter().map(|hours| next - hours * HOUR_MS));
        assert_eq!(waiting_ticks(&queue.group("witness")).await, expected);
    }
}

#[tokio::test]
async fn a_unique_job_skips_ticks_and_a_full_backlog_puts_them_off() {
    let queue = queue_on(&Backend::shared()).await.max_backlog(1);
    let often = Schedule::every(ms(100)).missed_ticks(MissedTicks::All);
    let mut worker = Driven::start(eager(&queue, GROUP));
    for (job, skips) in [(NewJob::new(0), false), (NewJob::new(0).unique("s"), true)] {
        queue.schedule("s", often.clone(), job).await.unwrap();
        let held = worker.next().await;
        let first = tick_of(held.job.headers());
        let has_passed = async || match skips {
            true => unix_ms(queue.schedules(0, 1).await.unwrap()[0].next_tick()) > first + 200,
            false => unix_ms(SystemTime::now()) > first + 250,
        };
        eventually("two more ticks have passed", has_passed).await;
        held.succeed();
        let held = worker.next().await;
        assert_eq!(tick_of(held.job.headers()) > first + 100, skips);
        queue.unschedule("s").await.unwrap();
        held.succeed();
    }
}

#[tokio::test]
async fn schedules_are_listed_changed_and_removed() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let berlin = Schedule::cron("30 2 1 jan *").time_zone("Europe/Berlin");
    queue
        .schedule("a", Schedule::cron("0 0 0 1 1 * 2200"), 1)
        .await
        .unwrap();
    queue.schedule("b", Schedule::every(HOUR), 2).await.unwrap();
    queue.schedule("b", berlin.clone(), 3).await.unwrap();
    let listed = queue.schedules(0, 100).await.unwrap();
    assert_eq!(
        Vec::from_iter(listed.iter().map(|it| it.name())),
        ["b", "a"]
    );
    assert_eq!(
        (listed[0].schedule(), listed[0].value().unwrap()),
        (&berlin, 3)
    );
    assert_eq!(berlin.to_string(), "30 2 1 jan * (Europe/Berlin)");
    assert_eq!(
        unix_ms(listed[0].next_tick()) % (24 * HOUR_MS),
        HOUR_MS * 3 / 2
    );
    assert_eq!(queue.schedules(1, 1).await.unwrap()[0].name(), "a");

    for (name, existed) in [("a", true), ("b", true), ("b", false)] {
        assert_eq!(queue.unschedule(name).await.unwrap(), existed);
    }
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn a_wrong_schedule_is_refused_and_writes_nothing() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    for (schedule, text) in [
        (Schedule::cron("61 * * * *"), "not a cron expression"),
        (Schedule::cron(""), "not a cron expression"),
        (Schedule::cron("é é é é é"), "not a cron expression"),
        (Schedule::cron("0 0 30 2 *"), "no time in the future"),
        (
            Schedule::cron("@daily").time_zone("Mars/Olympus"),
            "time zone",
        ),
        (
            Schedule::every(HOUR).time_zone("UTC"),
            "only a cron schedule",
        ),
        (Schedule::cron("*/90 * * * *"), "Schedule::every"),
        (Schedule::cron("0 */48 * * *"), "Schedule::every"),
        (Schedule::cron("0,1/61 * * * * *"), "Schedule::every"),
        (Schedule::cron("0 0 */45 * *"), "Schedule::every"),
        (Schedule::cron("0 0 12 ? * 2-6"), "such as MON"),
        // AWS puts a year last, and no second first.
        (Schedule::cron("0 12 * * ? *"), "not a cron expression"),
        (Schedule::cron("0 12 ? * MON *"), "not a cron expression"),
        (Schedule::cron("1".repeat(30 << 20)), "256 bytes"),
        (
            Schedule::cron("@daily").time_zone("x".repeat(30 << 20)),
            "256 bytes",
        ),
        (Schedule::every(Duration::ZERO), "interval"),
        (Schedule::every(Duration::MAX), "interval"),
    ] {
        let refusal = schedule.clone().validate().unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Config);
        let error = queue.schedule("s", schedule, 0).await.unwrap_err();
        assert!(error.to_string().len() < 300);
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().contains(text),
            "{error:?}"
        );
    }
    for (name, job) in [("", NewJob::new(0)), ("s", NewJob::new(0).delay(HOUR))] {
        let error = queue
            .schedule(name, Schedule::every(HOUR), job)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
    }
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn steps_are_read_as_quartz_and_aws_write_them() {
    let queue = queue_on(&Backend::shared()).await;
    let minutes = |count: u64| count * 60_000;
    for (expression, step, offset) in [
        ("0/20 * * * *", minutes(20), 0),
        ("7/20 * * * *", minutes(20), minutes(7)),
        ("0 0 0/6 * * ?", 6 * HOUR_MS, 0),
        ("*/60 * * * *", HOUR_MS, 0),
        ("0 0 0 ? * THU#2", 7 * 24 * HOUR_MS, 0),
    ] {
        let before = unix_ms(SystemTime::now());
        queue
            .schedule("s", Schedule::cron(expression), 0)
            .await
            .unwrap();
        let tick = unix_ms(queue.schedules(0, 1).await.unwrap()[0].next_tick());
        assert_eq!(tick % step, offset, "{expression}");
        assert!(
            tick <= before + step + 60_000 || expression.contains('#'),
            "{expression}"
        );
        queue.unschedule("s").await.unwrap();
    }
}

#[tokio::test]
async fn schedules_whose_zone_the_worker_lacks_show_why_and_stop_no_other() {
    let backend = Backend::shared();
    let queue = queue_on(&backend).await;
    let order = format!("{}:schedules", stream_key(&backend));
    let berlin = Schedule::cron("@daily").time_zone("Europe/Berlin");
    queue.schedule("0", berlin, 0).await.unwrap();
    let stored: String = backend.query(("HGET", format!("{order}:jobs"), "0"));
    let stored = stored.replace("Europe/Berlin", "Mars/Olympus");
    let names = || 0..250;
    let definitions = Vec::from_iter(names().map(|name| (name, &stored)));
    backend.run(("HSET", format!("{order}:jobs"), definitions));
    backend.run((
        "ZADD",
        &order,
        Vec::from_iter(names().map(|name| (1, name))),
    ));

    let (log, mut worker) = (Log::capture(), Driven::start(eager(&queue, GROUP)));
    queue
        .schedule("often", Schedule::every(ms(100)), 7)
        .await
        .unwrap();
    assert_eq!(worker.finish(3).await, [7; 3]);
    assert!(log.count("Mars/Olympus") > 0);
    for schedule in queue.schedules(150, 100).await.unwrap() {
        assert!(schedule.last_error().unwrap().contains("Mars/Olympus"));
    }
    queue
        .schedule("99", Schedule::cron("@daily"), 8)
        .await
        .unwrap();
    while worker.finish(1).await != [8] {}
    assert!(!backend.query::<bool>(("HEXISTS", format!("{order}:errors"), "99")));
}

#[tokio::test]
async fn utc_needs_no_time_zone_database() {
    const TEST: &str = "queue::schedules::utc_needs_no_time_zone_database";
    const BARE: &str = "TEST_WITHOUT_ZONES";
    let daily = |zone| Schedule::cron("@daily").time_zone(zone).validate();
    if std::env::var_os(BARE).is_some() {
        Schedule::cron("@daily").validate().unwrap();
        for zone in ["utc", "Etc/UTC"] {
            daily(zone).unwrap();
        }
        let refusal = daily("Europe/Berlin").unwrap_err();
        return assert!(refusal.to_string().contains("tzdata"));
    }
    // An empty directory would be passed over for the system's.
    let zones = tempfile::tempdir().unwrap();
    std::fs::write(zones.path().join("Nowhere"), "TZif").unwrap();
    let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
    child
        .args(["--exact", TEST])
        .env(BARE, "1")
        .env("TZDIR", zones.path());
    let output = String::from_utf8(child.output().await.unwrap().stdout).unwrap();
    assert!(output.contains("1 passed"), "{output}");
}
