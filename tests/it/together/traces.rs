//! Spans, as a real OpenTelemetry exporter gets them.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use futures_util::FutureExt;
use http::Request;
use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TracerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use redis_layers::bloom::BloomFilter;
use redis_layers::cache::Cache;
use redis_layers::leaderboard::Leaderboard;
use redis_layers::lock::{Locker, Semaphore};
use redis_layers::pubsub::{Channel, Topic, WatchedValue};
use redis_layers::queue::{Job, JobState, ListQueue, Queue, Schedule};
use redis_layers::rate_limit::RateLimiter;
use redis_layers::{
    BoxError, CacheLayer, IdempotencyLayer, Key, LockLayer, Quota, RateLimitLayer, Redis, Session,
    SessionLayer,
};
use tower::ServiceExt;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::DefaultGuard;
use tracing::{Instrument, Span, info_span};
use tracing_subscriber::layer::SubscriberExt;

use crate::support::{Backend, PATIENCE, eventually, join_all};

/// Collects the spans of this thread, on which a test's runtime runs all its tasks.
struct Exported {
    exporter: InMemorySpanExporter,
    _subscribed: DefaultGuard,
}

impl Exported {
    fn capture() -> Self {
        // With a single subscriber, tracing would let other threads switch its spans off.
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry());
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone());
        let layer = tracing_opentelemetry::layer().with_tracer(provider.build().tracer("test"));
        let subscriber = tracing_subscriber::registry().with(LevelFilter::INFO);
        let _subscribed = tracing::subscriber::set_default(subscriber.with(layer));
        Self {
            exporter,
            _subscribed,
        }
    }

    fn named(&self, name: &str) -> Vec<SpanData> {
        let mut spans = self.exporter.get_finished_spans().unwrap();
        spans.retain(|span| span.name == name);
        spans
    }

    async fn first(&self, name: &str) -> SpanData {
        eventually(name, async || !self.named(name).is_empty()).await;
        self.named(name).remove(0)
    }

    fn outcomes(&self, name: &str) -> Vec<String> {
        let spans = self.named(name);
        spans.iter().map(|span| field(span, "outcome")).collect()
    }
}

fn field(span: &SpanData, name: &str) -> String {
    let found = span.attributes.iter().find(|it| it.key.as_str() == name);
    found.map(|it| it.value.to_string()).unwrap_or_default()
}

fn is_child(span: &SpanData, parent: &SpanData) -> bool {
    span.parent_span_id == parent.span_context.span_id()
        && span.span_context.trace_id() == parent.span_context.trace_id()
}

fn traced_queue(redis: &Redis) -> Queue<u32> {
    Queue::new(redis, "receipts").trace_context(
        |headers| TraceContextPropagator::new().inject_context(&Context::current(), headers),
        |headers| TraceContextPropagator::new().extract(headers).attach(),
    )
}

#[tokio::test]
async fn one_trace_runs_from_a_request_through_each_attempt_at_its_job() {
    let (exported, backend) = (Exported::capture(), Backend::shared());
    let (redis, other) = (backend.connect().await, backend.connect().await);
    let queue = traced_queue(&redis);
    let handler = async move |session: Session| {
        session.insert("cart", 1).await?;
        Ok::<_, redis_layers::Error>(queue.enqueue(&7).await?.id().to_string())
    };
    let app = Router::new().route("/", post(handler)).layer((
        RateLimitLayer::new(&redis, "api", Quota::per_minute(5), Key::global()),
        SessionLayer::new(&redis),
        IdempotencyLayer::new(&redis, "orders", Key::global()),
        LockLayer::new(&redis, "stock", Key::global()),
    ));
    let request = Request::post("/").header("idempotency-key", "a");
    let serving = app.oneshot(request.body(Body::empty()).unwrap());
    let response = serving.instrument(info_span!("request")).await.unwrap();
    assert_eq!(response.status(), 200);
    drop(response);

    let board = Leaderboard::new(&other, "sent");
    let send = move |job: Job<u32>| {
        let board = board.clone();
        async move {
            board.add("mail", 1).await?;
            (job.attempt() > 1).then_some(()).ok_or("not yet".into())
        }
    };
    let worker = traced_queue(&other).worker("mailers");
    let worker = worker.backoff(Duration::ZERO, Duration::ZERO);
    let twice = eventually("two attempts", async || {
        exported.named("process receipts").len() == 2
    });
    let working = worker.run_fn(send, twice).instrument(info_span!("worker"));
    working.await.unwrap();

    let request = exported.first("request").await;
    for (name, outcome) in [
        ("rate_limit.check api", "allowed"),
        ("idempotency.claim orders", "claimed"),
        ("lock.acquire stock", "acquired"),
        ("enqueue receipts", "added"),
        ("lock.release stock", "ok"),
        ("idempotency.record orders", "recorded"),
        ("session.save session", "ok"),
    ] {
        let span = exported.first(name).await;
        assert!(is_child(&span, &request), "{name}");
        assert_eq!(field(&span, "outcome"), outcome, "{name}");
    }
    let check = exported.first("rate_limit.check api").await;
    assert_eq!(check.span_kind, SpanKind::Client);
    for (name, value) in [
        ("pattern", "rate_limit"),
        ("name", "api"),
        ("db.system.name", "redis"),
        ("db.operation.name", "rate_limit.check"),
        ("db.collection.name", "api"),
    ] {
        assert_eq!(field(&check, name), value);
    }

    let enqueue = exported.first("enqueue receipts").await;
    let id = field(&enqueue, "messaging.message.id");
    assert_eq!(enqueue.span_kind, SpanKind::Producer);
    assert_eq!(field(&enqueue, "messaging.operation.type"), "send");
    assert!(id.parse::<redis_layers::queue::JobId>().is_ok(), "{id}");
    let attempts = exported.named("process receipts");
    assert_eq!(exported.outcomes("process receipts"), ["failed", "done"]);
    assert!(matches!(attempts[0].status, Status::Error { .. }));
    let updates = exported.named("leaderboard.update sent");
    for (attempt, update) in attempts.iter().zip(&updates) {
        assert!(is_child(attempt, &enqueue) && is_child(update, attempt));
        assert_eq!(attempt.span_kind, SpanKind::Consumer);
        assert_eq!(field(attempt, "messaging.message.id"), id);
        assert_eq!(field(attempt, "messaging.destination.name"), "receipts");
        assert_eq!(field(attempt, "messaging.consumer.group.name"), "mailers");
    }
    assert_eq!(updates.len(), 2);
}

#[tokio::test]
async fn each_operation_of_a_batch_is_a_child_of_its_own_caller() {
    let (exported, redis) = (Exported::capture(), Backend::shared().connect().await);
    let limiter = RateLimiter::new(&redis, "api", Quota::per_hour(30));
    let caller = |_| limiter.check("k").instrument(info_span!("caller"));
    join_all((0..50).map(caller)).await;

    let checks = exported.named("rate_limit.check api");
    for caller in exported.named("caller") {
        assert_eq!(checks.iter().filter(|it| is_child(it, &caller)).count(), 1);
    }
    let outcomes = exported.outcomes("rate_limit.check api");
    let allowed = outcomes.iter().filter(|it| *it == "allowed").count();
    assert_eq!((outcomes.len(), allowed), (50, 30));
}

#[tokio::test]
async fn every_pattern_names_its_operations_and_none_of_its_keys() {
    const KEY: &str = "a-private-key";
    let (exported, redis) = (Exported::capture(), Backend::shared().connect().await);
    let cache = Cache::<u32>::new(&redis, "n", PATIENCE);
    for _ in 0..2 {
        let load = async || {
            // A loader runs in its caller's span, and not in one of ours.
            Span::current().record("loaded", true);
            Ok::<_, BoxError>(Some(1))
        };
        let caller = info_span!("caller", loaded = tracing::field::Empty);
        let loading = cache.get_or_load(KEY, load).instrument(caller);
        loading.await.unwrap();
    }
    assert_eq!(field(&exported.first("caller").await, "loaded"), "true");
    cache.set(KEY, &2).await.unwrap();
    cache.invalidate(KEY).await.unwrap();

    let pages = Router::new().fallback(async || "page");
    let pages = pages.layer(CacheLayer::new(&redis, "n", PATIENCE));
    let request = Request::get(format!("/{KEY}")).body(Body::empty());
    pages.oneshot(request.unwrap()).await.unwrap();
    let filter = BloomFilter::new(&redis, "n", 10, 0.1).unwrap();
    filter.might_contain(KEY).await.unwrap();
    let semaphore = Semaphore::new(&redis, "n", 1);
    let _permit = semaphore.try_acquire(KEY).await.unwrap();
    semaphore.try_acquire(KEY).await.unwrap_err();
    Leaderboard::new(&redis, "n").entry(KEY).await.unwrap();
    let channel = Channel::<u32>::new(&redis, "channel").child(KEY);
    let _subscription = channel.subscribe().await.unwrap();
    channel.publish(&1).await.unwrap();
    let topic = Topic::<u32>::new(&redis, "topic").child(KEY);
    topic.publish(&1).await.unwrap();
    WatchedValue::<u32>::new(&redis, "n").get().await.unwrap();
    let list = ListQueue::<u32>::new(&redis, "list").max_backlog(1);
    list.push(&1).await.unwrap();
    list.push(&2).await.unwrap_err();
    list.try_pop().await.unwrap();

    for (name, outcomes) in [
        ("cache.get n", &["miss", "hit"][..]),
        ("cache.wait n", &["loads"]),
        ("cache.fill n", &["stored"]),
        ("cache.set n", &["ok"]),
        ("cache.invalidate n", &["ok"]),
        ("http_cache.get n", &["miss"]),
        ("bloom.check n", &["yes"]),
        ("semaphore.acquire n", &["acquired", "busy"]),
        ("leaderboard.query n", &["ok"]),
        ("subscribe channel", &["ok"]),
        ("publish channel", &["ok"]),
        ("publish topic", &["ok"]),
        ("watched.get n", &["none"]),
        ("push list", &["ok", "full"]),
        ("pop list", &["found"]),
    ] {
        assert_eq!(exported.outcomes(name), outcomes, "{name}");
    }
    for span in exported.exporter.get_finished_spans().unwrap() {
        assert_eq!(span.status, Status::Unset, "{}", span.name);
        assert!(!format!("{span:?}").contains(KEY), "{}", span.name);
    }
}

#[tokio::test]
async fn a_failure_and_a_cancellation_are_told_apart() {
    let (exported, backend) = (Exported::capture(), Backend::private());
    let locker = Locker::new(&backend.connect().await, "n");
    assert!(locker.try_lock("a").now_or_never().is_none());
    backend.server().kill();
    let error = locker.try_lock("b").await.unwrap_err();

    assert_eq!(exported.outcomes("lock.acquire n"), ["cancelled", "failed"]);
    let [cancelled, failed] = &exported.named("lock.acquire n")[..] else {
        unreachable!()
    };
    assert_eq!(cancelled.status, Status::Unset);
    assert!(matches!(failed.status, Status::Error { .. }));
    assert_eq!(field(failed, "error.type"), format!("{:?}", error.kind()));
}

#[tokio::test]
async fn a_schedule_does_not_keep_the_trace_that_declared_it() {
    let (_exported, redis) = (Exported::capture(), Backend::shared().connect().await);
    let queue = traced_queue(&redis);
    let often = Schedule::every(Duration::from_millis(100));
    let declaring = async { queue.schedule("often", often, 1).await };
    declaring.instrument(info_span!("start")).await.unwrap();

    let group = queue.group("mailers");
    group.create().await.unwrap();
    let done = async || group.jobs(JobState::Done, None, 1).await.unwrap();
    let ticked = eventually("a tick is done", async || !done().await.jobs().is_empty());
    let handle = async |job: Job<u32>| Ok(job.set_result(&job.header("traceparent"))?);
    let working = queue.worker("mailers").run_fn(handle, ticked);
    working.await.unwrap();
    let result = done().await.jobs()[0].result::<serde_json::Value>();
    assert_eq!(result.unwrap(), Some(serde_json::Value::Null));
}
