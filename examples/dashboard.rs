//! The dashboard on hyper, over made-up traffic for every pattern that it shows.
//!
//! ```sh
//! cargo run --all-features --example dashboard
//! ```
//!
//! It takes `LISTEN`, `REDIS_URL`, and a `PASSWORD` for the user `admin`. `SUFFIX` is added to every
//! name, key and payload, to try how unusual text is shown.

mod common;

use std::future::pending;
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::Duration;

use axum::body::Body;
use axum::routing::get;
use axum::{Extension, Router};
use http::Request;
use redis_layers::cache::Cache;
use redis_layers::dashboard::{Access, Dashboard};
use redis_layers::http_cache::CacheTags;
use redis_layers::leaderboard::Leaderboard;
use redis_layers::lock::{Election, Locker, Semaphore};
use redis_layers::queue::{GiveUp, Job, NewJob, Queue, Schedule};
use redis_layers::rate_limit::{Algorithm, RateLimiter};
use redis_layers::session::SignIn;
use redis_layers::{BoxError, CacheLayer, Quota, Redis, Session, SessionLayer};
use serde_json::{Value, json};
use tokio::time::sleep;
use tower::ServiceExt;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::main]
async fn main() -> ExitCode {
    common::run(async |redis, stopping| {
        let access = match std::env::var("PASSWORD") {
            Ok(password) => Access::password("admin", &password),
            // The data is made up. For real data, use `Access::loopback` or one of the others.
            Err(_) => Access::loopback_without_secret(),
        };
        let dashboard = Dashboard::new(&redis, access).actions(true);
        fill_caches(&redis).await?;
        add_users(&redis).await?;
        tokio::select! {
            served = common::serve_hyper(dashboard, stopping) => served,
            never = keep_up(|| send_emails(&redis)) => never,
            never = keep_up(|| build_reports(&redis)) => never,
            never = keep_up(|| hold_locks(&redis)) => never,
            never = keep_up(|| send_requests(&redis)) => never,
        }
    })
    .await
}

/// Starts `traffic` again whenever it fails, so that the dashboard can be watched through an outage.
async fn keep_up<F: Future<Output = Result<(), BoxError>>, T>(traffic: impl Fn() -> F) -> T {
    loop {
        if let Err(error) = traffic().await {
            tracing::warn!(error, "the made-up traffic starts again");
        }
        sleep(Duration::from_secs(1)).await;
    }
}

fn named(text: &str) -> String {
    static SUFFIX: LazyLock<String> = LazyLock::new(|| std::env::var("SUFFIX").unwrap_or_default());
    format!("{text}{}", *SUFFIX)
}

/// Jobs that come in waves. A few of them die, and one needs a second attempt.
async fn send_emails(redis: &Redis) -> Result<(), BoxError> {
    let emails = Queue::<Value>::new(redis, &named("emails"));
    for to in ["ada@example", "bo@@example.com", "cy example.com", "di@"] {
        let email = json!({ "to": named(to), "template": "reset", "token": "s3cr3t" });
        emails.enqueue(&email).await?;
    }
    let welcome = json!({ "to": named("flo@example.com"), "template": "welcome" });
    emails
        .enqueue_job(&NewJob::new(welcome).track(HOUR))
        .await?;
    let produce = async {
        for tick in 0_u32.. {
            let size = 5.0 + 4.0 * (f64::from(tick) / 25.0).sin();
            for _ in 0..size as u32 {
                let email = json!({ "to": named("eve@example.com"), "template": "receipt" });
                // An outage loses this email, and no more.
                let _ = emails.enqueue(&email).await;
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok::<(), redis_layers::Error>(())
    };
    let send = async |job: Job<Value>| {
        sleep(Duration::from_millis(60 + fastrand::u64(..40))).await;
        if job.value()["template"] == "reset" {
            return Err(GiveUp::new(named("550 the address is not valid")).into());
        }
        if job.value()["template"] == "welcome" && job.attempt() == 1 {
            return Err("451 try again later".into());
        }
        Ok(())
    };
    let worker = emails.worker(&named("senders")).name(named("web-1"));
    tokio::try_join!(produce, worker.concurrency(5).run_fn(send, pending::<()>()))?;
    Ok(())
}

/// Tracked jobs that report their progress, with delays and a schedule.
async fn build_reports(redis: &Redis) -> Result<(), BoxError> {
    let reports = Queue::<Value>::new(redis, &named("reports"));
    let report = |customer| NewJob::new(json!({ "customer": named(customer) })).track(HOUR);
    for customer in ["acme", "globex", "initech"] {
        reports
            .enqueue_job(&report(customer).ordering_key(named(customer)))
            .await?;
    }
    reports.enqueue_job(&report("umbrella").delay(HOUR)).await?;
    let nightly = Schedule::cron("30 2 * * *");
    reports
        .schedule(&named("nightly"), nightly, report("all"))
        .await?;
    let build = async |job: Job<Value>| {
        for page in 1..=600 {
            job.set_progress(&named(&format!("page {page} of 600")))
                .await?;
            tokio::select! {
                () = sleep(Duration::from_secs(1)) => {}
                () = job.cancelled() => break,
            }
        }
        Ok(())
    };
    let worker = reports.worker(&named("builders")).name(named("batch-1"));
    Ok(worker.concurrency(2).run_fn(build, pending::<()>()).await?)
}

async fn hold_locks(redis: &Redis) -> Result<(), BoxError> {
    let (host, order, tenant) = (named("web-1"), named("order:1042"), named("acme"));
    let payments = Locker::new(redis, &named("payments")).label(&host);
    let exports = Semaphore::new(redis, &named("exports"), 2);
    let election = Election::new(redis, &named("janitor")).label(&host);
    let _lock = payments.try_lock(&order).await?;
    let _permits = exports.acquire_many(&tenant, 2, HOUR).await?;
    let _waiters = tokio::try_join!(
        payments.lock(&order, Duration::MAX),
        exports.acquire(&tenant, Duration::MAX),
        election.run(|_| pending::<()>()),
    )?;
    Ok(())
}

/// Logins, of which some are refused, and lookups, of which some miss.
async fn send_requests(redis: &Redis) -> Result<(), BoxError> {
    let quota = Quota::per_minute(20).algorithm(Algorithm::SlidingLog);
    let logins = RateLimiter::new(redis, &named("logins"), quota);
    let stock = Cache::<u32>::new(redis, &named("stock"), Duration::from_secs(5));
    loop {
        for client in ["203.0.113.7", "203.0.113.7", "sk_live_s3cr3t_0123"] {
            let _decision = logins.check(client).await?;
        }
        let load = async || Ok::<_, BoxError>(Some(12));
        stock
            .get_or_load(fastrand::u8(..5).to_string(), load)
            .await?;
        sleep(Duration::from_millis(200)).await;
    }
}

async fn fill_caches(redis: &Redis) -> Result<(), BoxError> {
    let prices = Cache::new(redis, &named("prices"), HOUR).tags(|_, _| vec![named("catalog")]);
    for product in ["tea", "coffee"] {
        let price = json!({ "product": named(product), "cents": 450 });
        prices.set(&named(product), &price).await?;
    }
    let page = async || (Extension(CacheTags::new([named("catalog")])), "a product");
    let pages = CacheLayer::new(redis, &named("pages"), HOUR);
    let app = Router::new()
        .route("/products/{id}", get(page))
        .layer(pages);
    for id in [7, 8] {
        let request = Request::get(format!("/products/{id}")).header("host", "shop.example");
        app.clone().oneshot(request.body(Body::empty())?).await?;
    }
    Ok(())
}

async fn add_users(redis: &Redis) -> Result<(), BoxError> {
    let daily = Quota::per_day(1000).algorithm(Algorithm::FixedWindow);
    let api = RateLimiter::new(redis, &named("api"), [Quota::per_hour(100), daily]);
    let _decision = api.attempt(named("ada")).cost(60).check().await?;

    let board = Leaderboard::new(redis, &named("arcade"));
    for (player, points) in [("ada", 9150), ("bo", 7420), ("דנה", 8800)] {
        board.add(&named(player), points).await?;
    }

    for device in ["Firefox on Linux", "Safari on iPhone", "Chrome on Android"] {
        let sign_in = async move |session: Session| {
            session
                .sign_in(SignIn::new(named("ada")).label(named(device)))
                .await
        };
        let sessions = SessionLayer::new(redis).name(&named("session")).bearer();
        let app = Router::new().route("/", get(sign_in)).layer(sessions);
        app.oneshot(Request::new(Body::empty())).await?;
    }
    Ok(())
}
