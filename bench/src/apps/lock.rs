//! `LockLayer`, and rslock around the same handler.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::Route;
use redis_layers::Key;
use redis_layers::lock::LockLayer;
use rslock::LockManager;
use tower::layer::layer_fn;
use tower::{Service, service_fn};

use super::{App, Side, echo};
use crate::store::connection_info;

const LEASE: Duration = Duration::from_secs(30);

pub async fn router(app: &App) -> Result<Router> {
    Ok(match app.side {
        Side::Bare => echo(),
        Side::Ours => {
            let redis = app.connect().await?;
            echo().route_layer(LockLayer::new(&redis, "items", Key::path()).lease(LEASE))
        }
        Side::Peer => {
            let locks = LockManager::new(vec![connection_info(&app.url)?]);
            with_rslock(Box::leak(Box::new(locks)))
        }
    })
}

fn with_rslock(locks: &'static LockManager) -> Router {
    echo().route_layer(layer_fn(move |mut route: Route| {
        service_fn(move |request: Request| {
            let key = format!("items:{}", request.uri().path());
            // A route is always ready, and does nothing until its future is polled.
            let handling = route.call(request);
            async move {
                let Ok(lock) = locks.lock(key.as_bytes(), LEASE).await else {
                    return Ok::<_, Infallible>(StatusCode::CONFLICT.into_response());
                };
                let response = handling.await;
                locks.unlock(&lock).await;
                response
            }
        })
    }))
}
