//! Reports that take a while: each customer's run in order, show their progress, and can be cancelled.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use redis_layers::queue::{Job, JobId, JobState, NewJob, Queue};
use redis_layers::{BoxError, Redis};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::problem::{self, Answer, Problem};

const GROUP: &str = "renderers";
const STEP: Duration = Duration::from_millis(100);
const MAX_STEPS: u32 = 10_000;
const NO_SUCH_REPORT: Problem = Problem::Refused(StatusCode::NOT_FOUND, "there is no such report");

/// A job is the number of its steps.
#[derive(Clone)]
pub(crate) struct Reports(Queue<u32>);

#[derive(Deserialize)]
struct NewReport {
    customer: String,
    steps: u32,
    delay_ms: Option<u64>,
    urgent: Option<bool>,
}

impl Reports {
    pub(crate) fn new(redis: &Redis) -> Self {
        Self(Queue::new(redis, "reports").track(Duration::from_secs(3600)))
    }

    pub(crate) fn routes(&self) -> Router {
        Router::new()
            .route("/reports", post(request))
            .route("/reports/{id}", get(status).delete(cancel))
            .with_state(self.clone())
    }

    pub(crate) async fn work(&self, shutdown: impl Future) -> Result<(), BoxError> {
        // A short lease lets another copy take over soon after this one is killed.
        let worker = self.0.worker(GROUP).lease(Duration::from_secs(5));
        let worker = worker
            .concurrency(4)
            .shutdown_timeout(Duration::from_secs(5));
        Ok(worker.run_fn(render, shutdown).await?)
    }
}

async fn render(job: Job<u32>) -> Result<(), BoxError> {
    let (steps, started_ms) = (*job.value(), unix_ms()?);
    for step in 1..=steps {
        tokio::time::sleep(STEP).await;
        // This fails once the report is cancelled, which ends the job.
        job.set_progress(&(step * 100 / steps)).await?;
    }
    Ok(job.set_result(&json!({ "started_ms": started_ms, "ended_ms": unix_ms()? }))?)
}

fn unix_ms() -> Result<u64, BoxError> {
    Ok(SystemTime::now()
        .duration_since(UNIX_EPOCH)?
        .as_millis()
        .try_into()?)
}

async fn request(
    State(reports): State<Reports>,
    Json(report): Json<NewReport>,
) -> Answer<Json<Value>> {
    if report.customer.trim().is_empty() || report.steps > MAX_STEPS {
        let detail = "a report needs a customer, and has 10,000 steps at most";
        return Err(Problem::Refused(StatusCode::UNPROCESSABLE_ENTITY, detail));
    }
    let job = NewJob::new(report.steps)
        .ordering_key(problem::name(&report.customer)?)
        .priority(report.urgent.unwrap_or(false).into())
        .delay(Duration::from_millis(report.delay_ms.unwrap_or(0)));
    Ok(Json(
        json!({ "id": reports.0.enqueue_job(&job).await?.id() }),
    ))
}

async fn status(State(reports): State<Reports>, Path(id): Path<String>) -> Answer<Json<Value>> {
    let id: JobId = id.parse().map_err(|_| NO_SUCH_REPORT)?;
    let report = reports
        .0
        .group(GROUP)
        .status(&id)
        .await?
        .ok_or(NO_SUCH_REPORT)?;
    let percent = match report.state() {
        JobState::Done => 100,
        _ => report.progress::<u32>()?.unwrap_or(0),
    };
    let result = report.result::<Value>()?;
    Ok(Json(
        json!({ "state": report.state(), "progress": percent, "result": result }),
    ))
}

/// Answers as `status` does, or with 409 if the report had ended in another way.
async fn cancel(reports: State<Reports>, id: Path<String>) -> Answer<Json<Value>> {
    let Reports(queue) = &*reports;
    queue
        .cancel(&id.parse().map_err(|_| NO_SUCH_REPORT)?)
        .await?;
    let answer = status(reports, id).await?;
    if answer["state"] != "cancelled" {
        return Err(Problem::Refused(
            StatusCode::CONFLICT,
            "the report has already ended",
        ));
    }
    Ok(answer)
}
