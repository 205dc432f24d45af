//! Rate limiting.

mod calendar;
mod client_address;
mod clock;
mod costs;
mod defaults;
mod exactness;
mod floods;
mod grpc;
mod keys;
mod leases;
mod limiter;
mod outage;
mod outbound;
mod pacing;
mod per_request;
mod policies;
mod quotas;
mod refusals;
mod responses;
mod routes;
mod settling;
mod waiting;

use axum::Router;
use axum::routing::get;
use futures_util::future::join_all;
use redis_layers::rate_limit::{Algorithm, Quota, RateLimitLayer, RateLimiter};

use crate::support::Site;

const ALGORITHMS: [Algorithm; 4] = [
    Algorithm::TokenBucket,
    Algorithm::FixedWindow,
    Algorithm::SlidingLog,
    Algorithm::SlidingCounter,
];

/// A quota that gives nothing back while a test runs, under each algorithm.
fn daily(limit: u64) -> [Quota; 4] {
    ALGORITHMS.map(|algorithm| Quota::per_day(limit).algorithm(algorithm))
}

/// How many of `attempts` concurrent checks are allowed.
async fn admitted(limiter: &RateLimiter, key: &str, attempts: usize) -> usize {
    let decisions = join_all((0..attempts).map(|_| limiter.check(key))).await;
    let decisions = decisions.into_iter().map(Result::unwrap);
    decisions.filter(|decision| decision.is_allowed()).count()
}

async fn remaining(limiter: &RateLimiter, key: &str) -> u64 {
    limiter.peek(key).await.unwrap().remaining()
}

async fn used(limiter: &RateLimiter, key: &str) -> u64 {
    limiter.peek(key).await.unwrap().usages()[0].used()
}

/// The number in a header, or 0.
fn number(headers: &http::HeaderMap, name: &str) -> u64 {
    (headers.get(name)).map_or(0, |value| value.to_str().unwrap().parse().unwrap())
}

fn router() -> Router {
    let routes = ["/", "/a", "/b", "/orders/{id}"].into_iter();
    routes.fold(Router::new(), |router, route| {
        router.route(route, get("ok"))
    })
}

async fn site(layer: RateLimitLayer) -> Site {
    Site::axum(router().layer(layer)).await
}

async fn statuses(site: &Site, targets: &[&str]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for target in targets {
        statuses.push(site.get(target).send().await.status.as_u16());
    }
    statuses
}
