//! Without Redis, without subscriptions, and through steps of the clock.

use std::time::Duration;

use redis_layers::ErrorKind;
use redis_layers::breaker::{Breaker, BreakerState};

use super::{
    BRIEFLY, HOUR, fail, instances, next_permit, permit, state, try_permit, until_refused,
};
use crate::support::{Admin, Backend, FaultProxy, Link, PATIENCE, eventually};

#[tokio::test]
async fn without_redis_each_instance_breaks_and_probes_by_itself() {
    let proxy = FaultProxy::to(&Backend::private().patient()).await;
    let [here, there] = instances(proxy.backend()).await;
    fail(&here, "before", 5).await;
    proxy.set(Link::Cut);

    assert!(try_permit(&here, "before").await.is_none());
    fail(&here, "k", 5).await;
    assert!(try_permit(&here, "k").await.is_none());
    let there = there.open_for(BRIEFLY);
    fail(&there, "k", 5).await;
    let probe = next_permit(&there, "k").await;
    assert!(probe.is_probe() && try_permit(&there, "k").await.is_none());
    probe.success().await;
    assert!(!permit(&there, "k").await.is_probe());

    let by_rate = here.clone().failure_rate(0.5, 6, HOUR);
    for _ in 0..3 {
        permit(&by_rate, "half").await.success().await;
        fail(&by_rate, "half", 1).await;
    }
    assert!(try_permit(&here, "half").await.is_none());
    assert!(here.status("k").await.unwrap_err().is_outage());
}

#[tokio::test]
async fn an_instance_that_was_cut_off_catches_up_and_its_probe_is_replaced() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let ([cut_off], [other]) = (instances(proxy.backend()).await, instances(&backend).await);
    cut_off.force_open("lifted").await.unwrap();
    fail(&cut_off.clone().open_for(BRIEFLY), "probed", 5).await;
    let _dead = next_permit(&cut_off, "probed").await;
    proxy.set(Link::Cut);

    let replacement = next_permit(&other, "probed").await;
    assert!(replacement.is_probe());
    other.reset("lifted").await.unwrap();
    fail(&other, "opened", 5).await;
    proxy.set(Link::Healthy);
    until_refused(&cut_off, "opened").await;
    assert!(!next_permit(&cut_off, "lifted").await.is_probe());
}

#[tokio::test]
async fn a_probe_that_worked_during_an_outage_closes_the_key_afterwards() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let ([cut_off], [other]) = (instances(proxy.backend()).await, instances(&backend).await);
    fail(&cut_off.clone().open_for(BRIEFLY), "k", 5).await;
    proxy.set(Link::Cut);
    next_permit(&cut_off, "k").await.success().await;
    proxy.set(Link::Healthy);
    let is_closed = async || state(&other, "k").await == BreakerState::Closed;
    eventually("the key closes", is_closed).await;
}

#[tokio::test]
async fn an_instance_that_may_not_subscribe_polls() {
    let backend = Backend::private().patient();
    backend.run(("ACL", "SETUSER", "default", "-subscribe"));
    let [here, there] = instances(&backend).await;
    permit(&there, "k").await.success().await;
    fail(&here, "k", 5).await;
    until_refused(&there, "k").await;
}

#[tokio::test]
async fn a_shutdown_waits_for_a_probe_that_is_given_back() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let breaker = Breaker::new(&redis, "api").open_for(BRIEFLY);
    fail(&breaker, "k", 5).await;
    let probe = next_permit(&breaker, "k").await;
    drop((breaker, probe));
    assert!(redis.shutdown(PATIENCE).await.is_complete());
    let record = format!("{}:breaker1:api:{{api}}:k", backend.prefix());
    assert!(
        backend
            .query::<String>(("GET", record))
            .starts_with("open:")
    );
}

#[tokio::test]
async fn a_clock_that_steps_back_keeps_no_key_open() {
    let (backend, clock) = Backend::with_clock();
    let [breaker] = instances(&backend).await;
    fail(
        &breaker.clone().open_for(Duration::from_millis(300)),
        "k",
        5,
    )
    .await;
    fail(&breaker, "streak", 4).await;
    clock.set_behind(HOUR);
    assert!(next_permit(&breaker, "k").await.is_probe());
    permit(&breaker, "streak").await.success().await;
    fail(&breaker, "streak", 4).await;
    assert_eq!(state(&breaker, "streak").await, BreakerState::Closed);
}

#[tokio::test]
async fn a_server_that_could_evict_a_forced_state_is_refused_for_that_alone() {
    let arguments = ["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"];
    let backend = Backend::private_with(&arguments).patient();
    let [breaker] = instances(&backend).await;
    assert_eq!(
        breaker.force_open("k").await.unwrap_err().kind(),
        ErrorKind::Config
    );
    fail(&breaker, "k", 5).await;
    assert_eq!(state(&breaker, "k").await, BreakerState::Open);
}
