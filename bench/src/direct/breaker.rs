//! What a breaker adds to a healthy call, and how soon another instance learns of an opening.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::body::Body;
use axum::http::{Request, Response};
use redis_layers::breaker::{Admission, Breaker};
use redis_layers::{BreakerLayer, Key, Redis};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::Effort;
use crate::apps::{KEY_HEADER, Side};
use crate::samples::{Samples, micros_since, quantile};
use crate::store::{Link, Store};

const CALLS: u32 = 200_000;
const KEYS: u32 = 1000;
const OPENINGS: u32 = 100;

pub async fn breaker(has_rate: bool, effort: Effort) -> Result<Samples> {
    let store = Store::start(Link::Loopback).await?;
    let url = store.url(Side::Ours);
    let [here, there] = [Redis::connect(&url).await?, Redis::connect(&url).await?].map(|redis| {
        let breaker = Breaker::new(&redis, "api").failures_in_a_row(1);
        match has_rate {
            true => breaker.failure_rate(0.5, 20, Duration::from_secs(10)),
            false => breaker,
        }
    });
    let bare = service_fn(async |_: Request<()>| Ok::<_, Infallible>(Response::new(Body::empty())));
    // Both instances have the layer, which decides how a key is named in Redis.
    let [ours, _theirs] = [&here, &there]
        .map(|it| BreakerLayer::from_breaker(it.clone(), Key::header(KEY_HEADER)).layer(bare));
    here.ready("").await?;
    there.ready("").await?;

    let mut samples = Samples::default();
    for round in 0..effort.rounds {
        let before = store.usage().await?;
        let added = micros_a_call(ours.clone()).await? - micros_a_call(bare).await?;
        let after = store.usage().await?;
        samples.push(Side::Ours, "added_us", added);
        samples.push(
            Side::Ours,
            "redis_us",
            (after.cpu_us - before.cpu_us) / f64::from(CALLS),
        );
        samples.push(Side::Ours, "reads", after.reads_since(&before));

        let mut delays = Vec::new();
        for key in (0..OPENINGS).map(|serial| format!("failing-{round}-{serial}")) {
            let (permit, start) = (here.acquire(&key).await?.or_reject()?, Instant::now());
            permit.failure().await;
            while matches!(there.acquire(&key).await?, Admission::Permit(_)) {
                ensure!(start.elapsed().as_secs() < 5, "an opening was not heard of");
                tokio::task::yield_now().await;
            }
            delays.push(micros_since(start) / 1000.0);
        }
        samples.push(Side::Ours, "learnt_ms", quantile(&delays, 0.5));
        samples.push(Side::Ours, "latest_ms", quantile(&delays, 1.0));
    }
    Ok(samples)
}

async fn micros_a_call<B>(
    mut service: impl Service<Request<()>, Response = Response<B>, Error = Infallible>,
) -> Result<f64> {
    let start = Instant::now();
    for serial in 0..CALLS {
        let request = Request::get("/")
            .header(KEY_HEADER, serial % KEYS)
            .body(())?;
        let status = service.ready().await?.call(request).await?.status();
        ensure!(status.is_success(), "a healthy call got {status}");
    }
    Ok(micros_since(start) / f64::from(CALLS))
}
