//! A shop that uses every pattern. Copies on one Redis and one SQLite file act as one.
//!
//! ```sh
//! cargo run --all-features --example shop
//! ```
//!
//! | Variable | Meaning | Unset |
//! |---|---|---|
//! | `LISTEN` | the address | `127.0.0.1:3000` |
//! | `REDIS_URL` | one server, a Cluster or Sentinels | a private server |
//! | `SHOP_DB` | the SQLite file | a database in memory |
//! | `TRUSTED_PROXIES` | networks whose `X-Forwarded-For` counts, separated by commas | none |

mod account;
mod admin;
mod catalog;
mod codes;
#[path = "../common/mod.rs"]
mod common;
mod database;
mod leader;
mod news;
mod online;
mod operations;
mod orders;
mod page;
mod ping;
mod problem;
mod reports;
mod sale;
mod scores;
mod seats;

use std::env;
use std::net::SocketAddr;
use std::process::ExitCode;

use axum::Router;
use redis_layers::session::SessionCookie;
use redis_layers::{BoxError, ClientIp, Key, Redis, SessionLayer};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_http::csrf::CsrfLayer;

use crate::database::Database;
use crate::online::Online;
use crate::orders::Orders;
use crate::reports::Reports;

#[tokio::main]
async fn main() -> ExitCode {
    let metrics = operations::record_metrics();
    common::run(async |redis, stopping| {
        serve(&redis, operations::routes(&redis, metrics?), stopping).await
    })
    .await
}

async fn serve(
    redis: &Redis,
    operations: Router,
    stopping: CancellationToken,
) -> Result<(), BoxError> {
    let database = Database::open(env::var("SHOP_DB").ok())?;
    let proxies = env::var("TRUSTED_PROXIES").unwrap_or_default();
    let client = Key::client_ip_with(ClientIp::new().trust_networks(proxies.split(','))?);
    let updates = TaskTracker::new();

    // The demo runs on plain HTTP. Behind TLS, keep the default cookie.
    let sessions = SessionLayer::new(redis).cookie(SessionCookie::new().secure(false));
    let orders = Orders::new(redis, database.clone());
    let reports = Reports::new(redis);
    let online = Online::new(redis);

    let app = page::routes()
        .merge(ping::routes(redis, client))
        .merge(catalog::routes(redis, database, updates.clone())?)
        .merge(account::routes().route_layer(sessions.clone()))
        .merge(account::event_routes(online.clone(), stopping.clone()).route_layer(sessions))
        .merge(orders.routes(redis))
        .merge(reports.routes())
        .merge(online.routes())
        .merge(sale::routes(redis))
        .merge(seats::routes(redis))
        .merge(codes::routes(redis))
        .merge(scores::routes(redis))
        .merge(leader::routes(redis, stopping.clone()))
        .merge(news::routes(redis, stopping.clone()))
        .merge(admin::routes(redis))
        .merge(operations)
        // Refuses a change that a page of another site has the browser make.
        .layer(CsrfLayer::new());

    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    let server = axum::serve(common::listen().await?, app)
        .with_graceful_shutdown(stopping.clone().cancelled_owned());
    tokio::try_join!(
        async { server.await.map_err(BoxError::from) },
        orders.send_receipts(stopping.cancelled()),
        reports.work(stopping.cancelled()),
    )?;
    updates.close();
    updates.wait().await;
    Ok(())
}
