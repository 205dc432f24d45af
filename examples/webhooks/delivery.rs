//! The worker that posts events to their endpoints.

use std::net::IpAddr;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Request, StatusCode, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use redis_layers::queue::{GiveUp, Job, Queue};
use redis_layers::rate_limit::{Algorithm, Quota, RateLimiter};
use redis_layers::{BoxError, Redis, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::App;
use crate::database::Database;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Its ordering key is the endpoint's ID.
#[derive(Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub(crate) event: i64,
    pub(crate) n: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    pub(crate) url: String,
    pub(crate) per_second: u32,
}

impl Endpoint {
    /// A real service would allow only public addresses, and check them again when it connects.
    pub(crate) fn check(&self, id: &str) -> Result<(), BoxError> {
        let url: Uri = self.url.parse()?;
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        if url.scheme_str() != Some("http") || !is_loopback {
            return Err("the url must be http:// and a loopback address".into());
        }
        if self.per_second == 0 || id.len() > 256 {
            return Err("per_second must be at least 1, and an ID has 256 bytes at most".into());
        }
        Ok(quota(self.per_second).validate().map(drop)?)
    }
}

/// A sliding log allows no burst across two seconds. Its margin covers requests that travel unevenly.
fn quota(per_second: u32) -> Quota {
    Quota::new(per_second.into(), Duration::from_millis(1050)).algorithm(Algorithm::SlidingLog)
}

pub(crate) async fn work(
    redis: &Redis,
    queue: &Queue<Delivery>,
    app: &App,
    stopping: &CancellationToken,
) -> Result<()> {
    // This quota applies if an endpoint's own cannot be read.
    let limiter = RateLimiter::new(redis, "endpoints", quota(1));
    let database = app.database.clone();
    let worker = queue
        .worker("senders")
        .concurrency(8)
        .lease(Duration::from_secs(5))
        .max_attempts(10)
        .backoff_delays([200, 500, 1000].map(Duration::from_millis))
        .breaker_by_key(&app.breaker)
        .rate_limit_by_key(&limiter, move |job| {
            let endpoint = database.endpoint(job.ordering_key()?).ok()??;
            Some(quota(endpoint.per_second))
        });
    let client = Client::builder(TokioExecutor::new()).build_http();
    let database = app.database.clone();
    let handler = move |job| deliver(job, client.clone(), database.clone());
    worker.run_fn(handler, stopping.cancelled()).await
}

async fn deliver(
    job: Job<Delivery>,
    client: Client<HttpConnector, String>,
    database: Database,
) -> Result<(), BoxError> {
    let posted = post(&job, &client, &database).await;
    let state = match &posted {
        Ok(()) => "delivered",
        Err(error) if error.is::<GiveUp>() || job.is_last_attempt() => "dead",
        Err(_) => return posted,
    };
    database.set_state(job.value().event, state).await?;
    posted
}

async fn post(
    job: &Job<Delivery>,
    client: &Client<HttpConnector, String>,
    database: &Database,
) -> Result<(), BoxError> {
    let endpoint = database.endpoint(job.ordering_key().unwrap_or_default())?;
    let endpoint = endpoint.ok_or_else(|| GiveUp::new("there is no such endpoint"))?;
    let request = Request::post(endpoint.url)
        .header(CONTENT_TYPE, "application/json")
        // A job can run twice, so the receiver gets something to recognise it by.
        .header("webhook-id", job.id().as_str())
        .body(json!({ "n": job.value().n }).to_string())?;
    match tokio::time::timeout(TIMEOUT, client.request(request))
        .await??
        .status()
    {
        status if status.is_success() => Ok(()),
        StatusCode::GONE => Err(GiveUp::new("the endpoint is gone").into()),
        status => Err(format!("the endpoint answered {status}").into()),
    }
}
