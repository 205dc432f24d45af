//! A breaker's records, and their list.

use std::time::{Duration, SystemTime};

use redis_layers::breaker::{Admission, Breaker, BreakerState};

use crate::support::{Admin, Backend};

#[tokio::test]
async fn a_record_is_its_phase_epoch_end_period_streak_and_tenths() {
    let backend = Backend::shared();
    let list = format!("{}:breaker1:api:{{api}}", backend.prefix());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let counted = format!("closed:0:0:0::{}/8/8", now - 1000);
    for (key, record) in [
        ("a%3A80", "open:1700000000000:4102444800000:60000::"),
        ("probed", "probing:1700000000000:4102444800000:3000::"),
        ("shut", "forced_open:1700000000000:0:0::"),
        ("kept", "forced_closed:1700000000000:0:0::"),
        ("failing", "closed:0:0:0:1700000000000000,1700000000000001:"),
        ("counted", &counted),
    ] {
        backend.run(("SET", format!("{list}:{key}"), record));
        backend.run(("ZADD", &list, "4102444800000", key));
    }
    let breaker = Breaker::new(&backend.connect().await, "api");
    for (key, state, is_forced, streak) in [
        ("a:80", BreakerState::Open, false, 0),
        ("probed", BreakerState::HalfOpen, false, 0),
        ("shut", BreakerState::Open, true, 0),
        ("kept", BreakerState::Closed, true, 0),
        ("failing", BreakerState::Closed, false, 2),
    ] {
        let it = breaker.status(key).await.unwrap();
        assert_eq!(
            (it.state(), it.is_forced(), it.failures_in_a_row()),
            (state, is_forced, streak)
        );
    }
    assert!(matches!(
        breaker.acquire("a:80").await.unwrap(),
        Admission::Wait(_)
    ));

    let breaker = breaker.failure_rate(1.0, 9, Duration::from_secs(3600));
    let permit = breaker.acquire("counted").await.unwrap().or_reject();
    permit.unwrap().failure().await;
    assert_eq!(
        breaker.status("counted").await.unwrap().state(),
        BreakerState::Open
    );
}
