//! What opens a key.

use std::time::Duration;

use redis_layers::ErrorKind;
use redis_layers::breaker::{Admission, BreakerState};

use super::{HOUR, fail, instances, permit, state, try_permit, until_refused};
use crate::support::{Admin, Backend, FaultProxy, Link, eventually, join_all};

#[tokio::test]
async fn failures_in_a_row_add_up_across_instances_and_open_only_their_key() {
    let all = instances::<3>(&Backend::shared()).await;
    for breaker in &all {
        permit(breaker, "k").await.success().await;
    }
    for breaker in all.iter().cycle().take(5) {
        fail(breaker, "k", 1).await;
    }
    let Admission::Wait(left) = all[1].acquire("k").await.unwrap() else {
        panic!("the instance that opened the key let a call through");
    };
    assert!(left <= HOUR && left > HOUR / 2);
    for breaker in &all {
        until_refused(breaker, "k").await;
        permit(breaker, "other").await.success().await;
    }
    let status = all[0].status("k").await.unwrap();
    assert_eq!(status.state(), BreakerState::Open);
    assert!(status.time_left() > Some(HOUR / 2) && !status.is_forced());
}

#[tokio::test]
async fn a_success_on_any_instance_ends_a_streak() {
    let [here, there] = instances(&Backend::shared()).await;
    for breaker in [&here, &there, &there] {
        fail(&here, "k", 4).await;
        assert_eq!(there.status("k").await.unwrap().failures_in_a_row(), 4);
        permit(breaker, "k").await.success().await;
        let has_ended = async || here.status("k").await.unwrap().failures_in_a_row() == 0;
        eventually("the streak ends", has_ended).await;
    }
    assert_eq!(state(&here, "k").await, BreakerState::Closed);
}

#[tokio::test]
async fn calls_that_run_together_or_are_dropped_open_nothing() {
    let [breaker] = instances(&Backend::shared()).await;
    for has_ended in [true, false] {
        for permit in join_all((0..50).map(|_| permit(&breaker, "k"))).await {
            if has_ended {
                permit.success().await;
            }
        }
    }
    fail(&breaker, "k", 4).await;
    assert_eq!(state(&breaker, "k").await, BreakerState::Closed);
}

#[tokio::test]
async fn a_rate_counts_the_calls_of_all_instances_from_its_minimum_on() {
    let backend = Backend::shared();
    let by_rate = instances(&backend).await;
    let [here, there] = by_rate.map(|it| it.failures_in_a_row(None).failure_rate(0.5, 10, HOUR));
    fail(&here, "few", 9).await;
    fail(&there, "few", 1).await;
    assert_eq!(state(&here, "few").await, BreakerState::Open);

    for _ in 0..12 {
        permit(&there, "k").await.success().await;
    }
    let record = format!("{}:breaker1:api:{{api}}:k", backend.prefix());
    let is_reported = async || {
        let record: Option<String> = backend.query(("GET", &record));
        let tenths = record.iter().flat_map(|it| it.split(','));
        let calls = tenths.map(|it| it.split('/').nth(1).unwrap().parse::<u32>().unwrap());
        calls.sum::<u32>() == 12
    };
    eventually("the successes are reported", is_reported).await;
    fail(&here, "k", 12).await;
    assert!(try_permit(&here, "k").await.is_none());
}

#[tokio::test]
async fn calls_leave_a_rate_with_its_window() {
    let backend = Backend::shared();
    let [breaker] = instances(&backend).await;
    let breaker = (breaker.failures_in_a_row(None)).failure_rate(1.0, 3, HOUR);
    let record = format!("{}:breaker1:api:{{api}}:k", backend.prefix());
    backend.run(("SET", record, "closed:0:0:0::1000000000000/50/50"));
    fail(&breaker, "k", 3).await;
    assert!(try_permit(&breaker, "k").await.is_none());
}

#[tokio::test]
async fn wrong_options_are_named() {
    let [breaker] = instances(&Backend::shared()).await;
    let it = || breaker.clone();
    for (wrong, cause) in [
        (it().failures_in_a_row(0), "`failures_in_a_row` is"),
        (it().failures_in_a_row(1001), "`failures_in_a_row` is"),
        (it().failures_in_a_row(None), "never opens"),
        (it().failure_rate(50.0, 10, HOUR), "such as 0.5"),
        (it().failure_rate(f64::NAN, 10, HOUR), "such as 0.5"),
        (it().failure_rate(0.5, 0, HOUR), "minimum"),
        (it().failure_rate(0.5, 10, Duration::MAX), "window"),
        (it().open_for(Duration::ZERO), "`open_for`"),
        (it().open_for(Duration::MAX), "`open_for`"),
        (it().probe_timeout(Duration::ZERO), "`probe_timeout`"),
    ] {
        assert_eq!(
            wrong.acquire("k").await.unwrap_err().kind(),
            ErrorKind::Config
        );
        let error = wrong.validate().unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    breaker.validate().unwrap();
}

#[tokio::test]
async fn any_text_is_a_key_of_its_own() {
    let backend = Backend::shared();
    let [here, there] = instances(&backend).await;
    let long = "x".repeat(1 << 20);
    let keys = ["", "a b", "a", "{b}:c", "é%20", "#", &long];
    for key in keys {
        permit(&there, key).await.success().await;
        fail(&here, key, 5).await;
        until_refused(&there, key).await;
    }
    for key in backend.keys() {
        assert!(backend.query::<i64>(("PTTL", &key)) > 0, "{key}");
    }
}

#[tokio::test]
async fn redis_and_an_instance_alone_open_where_a_model_does() {
    let proxy = FaultProxy::to(&Backend::private().patient()).await;
    let ([shared], [alone]) = (
        instances(&Backend::shared()).await,
        instances(proxy.backend()).await,
    );
    proxy.set(Link::Cut);
    let mut random = fastrand::Rng::with_seed(1);
    for case in 0..40 {
        let (in_a_row, min_calls, tenths) =
            (random.u32(1..8), random.u32(1..20), random.u32(1..=10));
        let outcomes = Vec::from_iter((0..40).map(|_| random.u8(..5) < 2));
        for breaker in [&shared, &alone] {
            let breaker = breaker.clone().failures_in_a_row(in_a_row);
            let breaker = breaker.failure_rate(f64::from(tenths) / 10.0, min_calls, HOUR);
            let (key, mut streak, mut failures, mut is_open) = (case.to_string(), 0, 0, false);
            for (calls, &has_failed) in (1..).zip(&outcomes) {
                let permit = try_permit(&breaker, &key).await;
                assert_eq!(permit.is_none(), is_open, "call {calls} of case {case}");
                let Some(permit) = permit else { break };
                if has_failed {
                    permit.failure().await;
                    (streak, failures) = (streak + 1, failures + 1);
                    is_open = streak >= in_a_row
                        || (calls >= min_calls && 10 * failures >= tenths * calls);
                } else {
                    permit.success().await;
                    streak = 0;
                }
            }
        }
    }
}
