//! Outbound calls keep their pace through a stall of Redis.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis_layers::rate_limit::{Quota, RateLimitLayer};
use redis_layers::{BoxError, Key};
use tokio::time::sleep;
use tower::{Layer, ServiceExt};

use crate::support::{Backend, FaultProxy, Link, eventually, join_all};

const CALLS: usize = 100;
const INTERVAL: Duration = Duration::from_millis(20);
const STALL: Duration = Duration::from_millis(400);

/// Two instances make calls that arrive `apart`, and Redis stalls after the tenth.
async fn keeps_the_pace(backend: &Backend, apart: Duration, set_stalled: impl Fn(bool)) {
    let times = Arc::<Mutex<Vec<Instant>>>::default();
    let upstream = tower::service_fn(|_: http::Request<()>| {
        std::future::ready(Ok::<_, BoxError>(http::Response::new(())))
    });
    let quotas = [
        Quota::per_second(50).burst(1),
        Quota::per_calendar_year(1000),
    ];
    let layers = [backend.connect().await, backend.connect().await]
        .map(|redis| RateLimitLayer::new(&redis, "api", quotas, Key::from_fn(|_| Some("k"))));
    let calls = (0..CALLS).map(|serial| {
        let (client, times) = (
            layers[serial % 2].clone().outbound().layer(upstream),
            &times,
        );
        async move {
            sleep(apart * serial as u32).await;
            client.oneshot(http::Request::new(())).await.unwrap();
            times.lock().push(Instant::now());
        }
    });
    let stall = async {
        eventually("calls flow", async || times.lock().len() >= 10).await;
        set_stalled(true);
        sleep(STALL).await;
        set_stalled(false);
    };
    tokio::join!(join_all(calls), stall);

    // A turn may be used 50 ms late, and twice the usual round trip, which a busy machine lengthens.
    let times = times.lock().clone();
    for (first, start) in times.iter().enumerate() {
        for (count, time) in (0..).zip(&times[first..]) {
            let took = *time - *start;
            assert!(
                took + 8 * INTERVAL >= count * INTERVAL,
                "{count} calls followed within {took:?}"
            );
        }
    }
    let decision = layers[0].limiter().peek("k").await.unwrap();
    assert_eq!(
        decision.usages()[1].used(),
        CALLS as u64,
        "a missed turn costs no more"
    );
}

#[tokio::test]
async fn through_a_frozen_server() {
    for apart in [Duration::ZERO, INTERVAL] {
        let backend = Backend::private().patient();
        let set_stalled = |is_stalled| match is_stalled {
            true => backend.server().freeze(),
            false => backend.server().thaw(),
        };
        keeps_the_pace(&backend, apart, set_stalled).await;
    }
}

#[tokio::test]
async fn through_replies_that_are_held_up() {
    for apart in [Duration::ZERO, INTERVAL] {
        let proxy = FaultProxy::to(&Backend::private().patient()).await;
        let link = |is_stalled| {
            if is_stalled {
                Link::HoldingReplies
            } else {
                Link::Healthy
            }
        };
        keeps_the_pace(proxy.backend(), apart, |is_stalled| {
            proxy.set(link(is_stalled))
        })
        .await;
    }
}

#[tokio::test]
async fn through_a_stall_of_the_process() {
    let block = |is_stalled| std::thread::sleep(STALL * u32::from(is_stalled));
    keeps_the_pace(&Backend::private().patient(), Duration::ZERO, block).await;
}
