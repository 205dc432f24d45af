//! The limiter that an application would write for itself: one script call for each request.

use std::convert::Infallible;

use anyhow::Result;
use axum::Router;
use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::Route;
use bb8_redis::RedisConnectionManager;
use redis::Script;
use redis::aio::ConnectionManager;
use redis_layers::rate_limit::Quota;
use tower::layer::layer_fn;
use tower::{Service, service_fn};

use super::KEY_HEADER;

pub const RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");
const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const PROBLEM: &str = r#"{"title":"Too Many Requests","status":429,"detail":"too many requests"}"#;

pub enum Connections {
    Shared(ConnectionManager),
    Pool(bb8::Pool<RedisConnectionManager>),
}

pub struct LuaLimiter {
    connections: Connections,
    script: Script,
    policy: HeaderValue,
    interval_us: u64,
    window_us: u64,
}

pub struct Verdict {
    pub is_allowed: bool,
    remaining: u64,
    next_token_us: u64,
}

impl LuaLimiter {
    pub fn new(connections: Connections, quota: Quota) -> Result<Self> {
        let (limit, window) = (quota.limit(), quota.window());
        let window_us = u64::try_from(window.as_micros())?;
        Ok(Self {
            connections,
            script: Script::new(include_str!("gcra.lua")),
            policy: format!("\"api\";q={limit};w={}", window.as_secs()).try_into()?,
            interval_us: window_us / limit,
            window_us,
        })
    }

    pub async fn check(&self, key: &[u8]) -> Result<Verdict> {
        let mut call = self.script.key([b"api:", key].concat());
        call.arg(self.interval_us).arg(self.window_us);
        let debt: u64 = match &self.connections {
            Connections::Shared(shared) => call.invoke_async(&mut shared.clone()).await?,
            Connections::Pool(pool) => call.invoke_async(&mut *pool.get().await?).await?,
        };
        let spare = self.window_us.checked_sub(debt);
        Ok(Verdict {
            is_allowed: spare.is_some(),
            remaining: spare.unwrap_or(0) / self.interval_us,
            next_token_us: (debt - 1) % self.interval_us + 1,
        })
    }

    pub fn guard(&'static self, router: Router) -> Router {
        router.route_layer(layer_fn(move |mut route: Route| {
            service_fn(move |request: Request| {
                let key = request.headers().get(KEY_HEADER).cloned();
                // A route is always ready, and does nothing until its future is polled.
                let handling = route.call(request);
                async move {
                    let response = self.respond(key, handling).await;
                    Ok::<_, Infallible>(response.unwrap_or_else(IntoResponse::into_response))
                }
            })
        }))
    }

    async fn respond(
        &self,
        key: Option<HeaderValue>,
        handling: impl Future<Output = Result<Response, Infallible>>,
    ) -> Result<Response, StatusCode> {
        let verdict = self
            .check(key.ok_or(StatusCode::BAD_REQUEST)?.as_bytes())
            .await;
        let verdict = verdict.or(Err(StatusCode::SERVICE_UNAVAILABLE))?;
        let seconds = verdict.next_token_us.div_ceil(1_000_000);
        let Ok(mut response) = match verdict.is_allowed {
            true => handling.await,
            false => Ok(refusal(seconds)),
        };
        let state = format!("\"api\";r={};t={seconds}", verdict.remaining).try_into();
        let headers = response.headers_mut();
        headers.append(
            RATE_LIMIT,
            state.or(Err(StatusCode::INTERNAL_SERVER_ERROR))?,
        );
        headers.append(POLICY, self.policy.clone());
        Ok(response)
    }
}

fn refusal(seconds: u64) -> Response {
    let mut response = Response::new(PROBLEM.into());
    *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    response.headers_mut().extend([
        (
            CONTENT_TYPE,
            HeaderValue::from_static("application/problem+json"),
        ),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (RETRY_AFTER, seconds.into()),
    ]);
    response
}
