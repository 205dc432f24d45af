//! `breaker` under faults: no call fails for Redis, a healthy key stays closed, a failing one opens,
//! and it closes again once its service is well.

use std::time::Duration;

use redis_layers::breaker::{Admission, Breaker};

use super::Storm;

const IN_A_ROW: u32 = 3;

pub(super) async fn workload(storm: Storm) {
    let instances = [storm.connect().await, storm.connect().await].map(|redis| {
        let breaker = Breaker::new(&redis, "storm").failures_in_a_row(IN_A_ROW);
        let breaker = breaker.failure_rate(0.9, 50, Duration::from_secs(10));
        breaker.open_for(Duration::from_millis(30))
    });
    tokio::join!(
        stay_closed(&storm, &instances),
        open_and_close(&storm, &instances)
    );
}

async fn stay_closed(storm: &Storm, instances: &[Breaker; 2]) {
    for breaker in instances.iter().cycle().take_while(|_| !storm.is_over()) {
        let admission = storm.in_time(breaker.acquire("healthy")).await.unwrap();
        let permit = admission.or_reject().unwrap();
        assert!(!permit.is_probe());
        permit.success().await;
        let _ = storm.attempt(breaker.status("healthy")).await;
    }
}

async fn open_and_close(storm: &Storm, instances: &[Breaker; 2]) {
    for key in (0_u64..).take_while(|_| !storm.is_over()) {
        let (key, mut failures) = (key.to_string(), 0);
        for breaker in instances.iter().cycle() {
            match storm.in_time(breaker.acquire(&key)).await.unwrap() {
                Admission::Permit(permit) if !permit.is_probe() => {
                    storm.in_time(permit.failure()).await
                }
                _ => break,
            }
            failures += 1;
            // Each instance may count alone, and start again when Redis is back.
            assert!(
                failures <= 6 * IN_A_ROW,
                "{:?} keeps a key closed",
                storm.fault
            );
        }
        assert!(failures >= IN_A_ROW);
        for breaker in instances {
            let closing = async {
                loop {
                    breaker.ready(&key).await.unwrap();
                    if let Admission::Permit(permit) = breaker.acquire(&key).await.unwrap() {
                        return permit.success().await;
                    }
                }
            };
            storm.in_time(closing).await;
        }
    }
}
