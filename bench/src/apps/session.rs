//! `SessionLayer` and tower-sessions, under the same handlers.

use anyhow::{Context, Result};
use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path};
use axum::http::{Response, StatusCode, header::SET_COOKIE};
use axum::{Router, routing::get};
use redis_layers::Redis;
use redis_layers::session::{Session, SessionLayer};
use serde::{Deserialize, Serialize};
use tower_sessions::{Expiry, SessionManagerLayer, cookie::time::Duration};
use tower_sessions_redis_store::RedisStore;
use tower_sessions_redis_store::fred::prelude::{Builder, ClientLike, Config};

use super::{App, ROUTE, Side, Workload, count_handler_run};

const FIELD: &str = "visitor";

#[derive(Serialize, Deserialize)]
struct Visitor {
    user: u64,
    visits: u64,
}

/// What the handlers need of either library's session.
trait AnySession: FromRequestParts<()> + Send + Sync + 'static {
    fn read(&self) -> impl Future<Output = Option<Visitor>> + Send;
    fn write(&self, visitor: &Visitor) -> impl Future<Output = Option<()>> + Send;
}

impl AnySession for Session {
    async fn read(&self) -> Option<Visitor> {
        self.get(FIELD).await.ok()?
    }

    async fn write(&self, visitor: &Visitor) -> Option<()> {
        self.insert(FIELD, visitor).await.ok()
    }
}

impl AnySession for tower_sessions::Session {
    async fn read(&self) -> Option<Visitor> {
        self.get(FIELD).await.ok()?
    }

    async fn write(&self, visitor: &Visitor) -> Option<()> {
        self.insert(FIELD, visitor).await.ok()
    }
}

pub async fn router(app: &App) -> Result<Router> {
    let writes = app.workload == Workload::SessionWrite;
    Ok(match app.side {
        Side::Bare => bare(),
        Side::Ours => {
            let redis = Redis::connect(&app.url).await?;
            routes::<Session>(writes).route_layer(SessionLayer::new(&redis))
        }
        Side::Peer => {
            // One connection, as ours has. fred pipelines on it.
            let client = Builder::from_config(Config::from_url(&app.url)?)
                .with_connection_config(|config| config.tcp.nodelay = Some(true))
                .build()?;
            client.init().await?;
            let layer = SessionManagerLayer::new(RedisStore::new(client))
                .with_expiry(Expiry::OnInactivity(Duration::minutes(30)));
            routes::<tower_sessions::Session>(writes).route_layer(layer)
        }
    })
}

/// The count of visits in a response.
pub fn visits(response: &Response<Bytes>) -> Result<u64> {
    let body = str::from_utf8(response.body())?;
    Ok(body.split_once(' ').context("no count")?.1.parse()?)
}

fn routes<S: AnySession>(writes: bool) -> Router {
    const FAILED: StatusCode = StatusCode::INTERNAL_SERVER_ERROR;
    let log_in = |Path(user): Path<u64>, session: S| async move {
        let visitor = Visitor { user, visits: 0 };
        session.write(&visitor).await.ok_or(FAILED)
    };
    let visit = move |session: S| async move {
        count_handler_run();
        let mut visitor = session.read().await.ok_or(FAILED)?;
        if writes {
            visitor.visits += 1;
            session.write(&visitor).await.ok_or(FAILED)?;
        }
        Ok::<_, StatusCode>(format!("{} {}", visitor.user, visitor.visits))
    };
    Router::new()
        .route("/login/{user}", get(log_in))
        .route(ROUTE, get(visit))
}

fn bare() -> Router {
    let log_in = async || [(SET_COOKIE, "id=0000000000000000000000")];
    let visit = async |Path(user): Path<u64>| {
        count_handler_run();
        format!("{user} 0")
    };
    Router::new()
        .route("/login/{user}", get(log_in))
        .route(ROUTE, get(visit))
}
