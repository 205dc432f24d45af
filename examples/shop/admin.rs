//! The dashboard, for whoever sits at this machine.

use axum::Router;
use redis_layers::Redis;
use redis_layers::dashboard::{Access, Dashboard};

pub(crate) fn routes(redis: &Redis) -> Router {
    // On a server, use `Access::password`, or your own sign-in with `Access::from_async`.
    let dashboard = Dashboard::new(redis, Access::loopback_without_secret()).actions(true);
    Router::new().nest_service("/admin", dashboard)
}
