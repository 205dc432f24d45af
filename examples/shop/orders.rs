//! Orders that are placed once, paid under a lock, and get their receipt from a queue.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use redis_layers::idempotency::IdempotencyKey;
use redis_layers::lock::HeldLock;
use redis_layers::queue::{Job, NewJob, Queue};
use redis_layers::{BoxError, IdempotencyLayer, Key, LockLayer, Redis};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::database::Database;
use crate::problem::{Answer, NO_SUCH_PRODUCT, Problem};

const PAYMENT_TIME: Duration = Duration::from_millis(300);
const RETRY_WINDOW: Duration = Duration::from_secs(3600);
const NO_SUCH_ORDER: Problem = Problem::Refused(StatusCode::NOT_FOUND, "there is no such order");

#[derive(Clone)]
pub(crate) struct Orders {
    database: Database,
    receipts: Queue<i64>,
}

#[derive(Deserialize)]
struct NewOrder {
    product: i64,
}

impl Orders {
    pub(crate) fn new(redis: &Redis, database: Database) -> Self {
        let receipts = Queue::new(redis, "receipts");
        Self { database, receipts }
    }

    pub(crate) fn routes(&self, redis: &Redis) -> Router {
        // Orders belong to no user here, so the key alone names one, and a retry finds it after a
        // login or from another address. With accounts, the caller is `Session::user_key()`.
        // `place` can safely run again, so a retry may finish what a failure or a crash left.
        let once = IdempotencyLayer::new(redis, "orders", Key::global())
            .release_if(|response| response.status.is_server_error())
            .rerun_interrupted(true);
        let lock = LockLayer::new(redis, "payment", Key::path_param("id"));
        Router::new()
            .route("/orders", post(place).route_layer(once))
            .route("/orders/{id}", get(status))
            .route("/orders/{id}/pay", post(pay).route_layer(lock))
            .with_state(self.clone())
    }

    pub(crate) async fn send_receipts(self, shutdown: impl Future) -> Result<(), BoxError> {
        let send = move |job: Job<i64>| {
            let database = self.database.clone();
            async move {
                let order = job.into_value();
                tracing::info!(order, "sent a receipt");
                database.note_receipt(order).await
            }
        };
        let worker = self.receipts.worker("mailers");
        Ok(worker.run_fn(send, shutdown).await?)
    }
}

async fn place(
    State(orders): State<Orders>,
    key: IdempotencyKey,
    Json(NewOrder { product }): Json<NewOrder>,
) -> Answer<Json<Value>> {
    let request = key.scoped().to_owned();
    let order = orders.database.place_order(request, product).await?;
    let order = order.ok_or(NO_SUCH_PRODUCT)?;
    let receipt = NewJob::new(order).deduplicate(key.scoped(), RETRY_WINDOW);
    orders.receipts.enqueue_job(&receipt).await?;
    Ok(Json(json!({ "order_id": order })))
}

async fn status(State(orders): State<Orders>, Path(id): Path<i64>) -> Answer<Json<Value>> {
    let has_receipt = orders
        .database
        .has_receipt(id)
        .await?
        .ok_or(NO_SUCH_ORDER)?;
    Ok(Json(json!({ "order_id": id, "has_receipt": has_receipt })))
}

/// The lock keeps two payments from running at once. Only the database knows of an earlier one.
async fn pay(
    State(orders): State<Orders>,
    Path(id): Path<String>,
    lock: HeldLock,
) -> Answer<Json<Value>> {
    let order = id.parse().map_err(|_| NO_SUCH_ORDER)?;
    (orders.database.has_receipt(order).await?).ok_or(NO_SUCH_ORDER)?;
    tokio::time::sleep(PAYMENT_TIME).await;
    let fence = lock.fence();
    let mut answer = json!({ "fence": fence });
    if !orders.database.note_payment(order, fence).await? {
        answer["already_paid"] = true.into();
    }
    Ok(Json(answer))
}
