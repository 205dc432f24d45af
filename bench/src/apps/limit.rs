//! `RateLimitLayer` and the Lua limiter, with the same quotas.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Bytes;
use axum::http::Response;
use bb8_redis::RedisConnectionManager;
use redis_layers::rate_limit::{Quota, RateLimitLayer};
use redis_layers::{Key, OnFailure, Redis};

use super::lua_limiter::{Connections, LuaLimiter, RATE_LIMIT};
use super::{App, KEY_HEADER, Side, Workload, echo};
use crate::store::{connection_info, connection_manager};

/// So long that hardly a token comes back, and Redis keeps a count of the requests.
const WINDOW: Duration = Duration::from_secs(30 * 86_400);
const LEASED_BLOCK: u64 = 1_000;

pub async fn router(app: &App) -> Result<Router> {
    let pool = match app.workload {
        Workload::LimitFromPool => {
            let manager = RedisConnectionManager::new(connection_info(&app.url)?)?;
            Some(bb8::Pool::builder().build(manager).await?)
        }
        _ => None,
    };
    Ok(match app.side {
        Side::Bare => echo(),
        Side::Ours => {
            let redis = match pool {
                Some(pool) => Redis::from_pool(pool)?,
                None => app.connect().await?,
            };
            let key = Key::header(KEY_HEADER);
            let mut layer = RateLimitLayer::new(&redis, "api", quota(app.workload), key);
            if app.workload == Workload::LimitLeased {
                layer = layer.leased(LEASED_BLOCK);
            }
            echo().route_layer(layer.on_failure(OnFailure::Refuse))
        }
        Side::Peer => {
            let connections = match pool {
                Some(pool) => Connections::Pool(pool),
                None => Connections::Shared(connection_manager(&app.url).await?),
            };
            let limiter = LuaLimiter::new(connections, quota(app.workload))?;
            Box::leak(Box::new(limiter)).guard(echo())
        }
    })
}

pub fn quota(workload: Workload) -> Quota {
    let limit = match workload {
        Workload::LimitFlood => 1,
        Workload::LimitHot | Workload::LimitLeased => 100_000_000,
        _ => 10_000,
    };
    Quota::new(limit, WINDOW)
}

/// The tokens that a response reports as missing, and those that can have come back in `elapsed`.
pub fn most_spent(
    workload: Workload,
    response: &Response<Bytes>,
    elapsed: Duration,
) -> Result<f64> {
    let header = response.headers().get(RATE_LIMIT).context("no RateLimit")?;
    let remaining = header
        .to_str()?
        .split(';')
        .find_map(|item| item.strip_prefix("r="));
    let remaining: f64 = remaining.context("no count in RateLimit")?.parse()?;
    let limit = quota(workload).limit() as f64;
    Ok(limit - remaining + limit * elapsed.div_duration_f64(WINDOW))
}
