//! A service that delivers events to its customers' URLs: in order, at each endpoint's own pace, and
//! only if the transaction that stored them commits. Run several copies on one Redis, with one
//! SQLite file in `WEBHOOKS_DB`.
//!
//! ```sh
//! cargo run --all-features --example webhooks
//! curl -X PUT localhost:3000/endpoints/ada --json '{"url":"http://127.0.0.1:8000/hook","per_second":5}'
//! curl localhost:3000/events --json '{"endpoint":"ada","n":1}'
//! curl localhost:3000/endpoints/ada
//! ```

#[path = "../common/mod.rs"]
mod common;
mod database;
mod delivery;

use std::process::ExitCode;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{post, put};
use axum::{Json, Router};
use redis_layers::BoxError;
use redis_layers::breaker::{Breaker, BreakerState};
use redis_layers::outbox::Outbox;
use redis_layers::queue::{NewJob, Queue};
use serde::Deserialize;
use serde_json::{Value, json};

use self::database::Database;
use self::delivery::{Delivery, Endpoint};

#[derive(Clone)]
struct App {
    database: Database,
    outbox: Outbox<Delivery, Database>,
    breaker: Breaker,
}

#[tokio::main]
async fn main() -> ExitCode {
    common::run(async |redis, stopping| {
        let scratch = tempfile::tempdir()?;
        let file = std::env::var_os("WEBHOOKS_DB");
        let database = Database::open(file.map_or(scratch.path().join("db"), Into::into))?;
        let queue = Queue::new(&redis, "deliveries");
        let breaker = Breaker::new(&redis, "endpoints").failures_in_a_row(5);
        let app = App {
            outbox: Outbox::new(&queue, "webhooks", database.clone()),
            breaker: breaker.open_for(Duration::from_secs(3)),
            database,
        };
        let router = Router::new()
            .route("/endpoints/{id}", put(set_endpoint).get(endpoint))
            .route("/events", post(add_event))
            .with_state(app.clone());
        let server = axum::serve(common::listen().await?, router)
            .with_graceful_shutdown(stopping.clone().cancelled_owned());
        tokio::try_join!(
            async { Ok::<_, BoxError>(server.await?) },
            async { Ok(app.outbox.clone().relay(stopping.cancelled()).await?) },
            async { Ok(delivery::work(&redis, &queue, &app, &stopping).await?) },
        )?;
        Ok(())
    })
    .await
}

type Problem = (StatusCode, String);

fn unavailable(error: impl std::fmt::Display) -> Problem {
    tracing::warn!(%error, "a request failed");
    (StatusCode::SERVICE_UNAVAILABLE, "try again later\n".into())
}

fn known_endpoint(app: &App, id: &str) -> Result<Endpoint, Problem> {
    let endpoint = app.database.endpoint(id).map_err(unavailable)?;
    endpoint.ok_or((StatusCode::NOT_FOUND, "there is no such endpoint\n".into()))
}

async fn set_endpoint(
    State(app): State<App>,
    Path(id): Path<String>,
    Json(endpoint): Json<Endpoint>,
) -> Result<Json<Endpoint>, Problem> {
    (endpoint.check(&id)).map_err(|mistake| (StatusCode::BAD_REQUEST, format!("{mistake}\n")))?;
    let stored = app.database.set_endpoint(id, endpoint.clone()).await;
    stored.map(|()| Json(endpoint)).map_err(unavailable)
}

async fn endpoint(State(app): State<App>, Path(id): Path<String>) -> Result<Json<Value>, Problem> {
    known_endpoint(&app, &id)?;
    let breaker = match app.breaker.status(&id).await.map_err(unavailable)?.state() {
        BreakerState::Closed => "closed",
        BreakerState::HalfOpen => "half_open",
        _ => "open",
    };
    let (waiting, dead) = app.database.counts(id).await.map_err(unavailable)?;
    Ok(Json(
        json!({ "waiting": waiting, "dead": dead, "breaker": breaker }),
    ))
}

#[derive(Deserialize)]
struct NewEvent {
    endpoint: String,
    n: i64,
    #[serde(default)]
    rollback: bool,
}

async fn add_event(
    State(app): State<App>,
    Json(new): Json<NewEvent>,
) -> Result<StatusCode, Problem> {
    known_endpoint(&app, &new.endpoint)?;
    let outbox = app.outbox.clone();
    let storing = app.database.write(move |connection| {
        let transaction = connection.transaction()?;
        let event = database::insert_event(&transaction, &new.endpoint, new.n)?;
        let job = NewJob::new(Delivery { event, n: new.n }).ordering_key(new.endpoint);
        database::insert_job(&transaction, outbox.label(), &outbox.row(job)?)?;
        if new.rollback {
            return Ok(transaction.rollback()?);
        }
        transaction.commit()?;
        outbox.wake();
        Ok(())
    });
    storing.await.map_err(unavailable)?;
    Ok(StatusCode::ACCEPTED)
}
