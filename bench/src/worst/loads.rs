//! Each pattern with its inputs at their documented limits. Each load checks its results.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::routing::get;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use http_body_util::BodyExt;
use redis_layers::bloom::BloomFilter;
use redis_layers::cache::Cache;
use redis_layers::leaderboard::{Leaderboard, Period, Submission, Ties};
use redis_layers::lock::Locker;
use redis_layers::pubsub::{Channel, WatchedValue};
use redis_layers::queue::{NewJob, Queue};
use redis_layers::rate_limit::{Algorithm, RateLimiter};
use redis_layers::session::Sessions;
use redis_layers::{CacheLayer, IdempotencyLayer, Key, Quota, Session, SessionLayer};
use tower::ServiceExt;

use super::{Load, Rig};

const HOUR: Duration = Duration::from_secs(3600);
const MIB: usize = 1 << 20;

macro_rules! loads {
    ($($load:ident),*) => { &[$((stringify!($load), |rig| $load(rig).boxed())),*] };
}

pub const LOADS: &[(&str, Load)] = loads![
    quotas, log, session, user, value, variants, tags, replay, line, jobs, tracked, trim, board,
    bloom, message, publishers
];

/// Text whose JSON has `bytes`.
fn text(bytes: usize) -> String {
    "x".repeat(bytes - 2)
}

/// The headers and the length of a successful response.
async fn call(app: &Router, target: &str, header: (&str, &str)) -> Result<(HeaderMap, usize)> {
    let method = if header.0 == "idempotency-key" {
        "POST"
    } else {
        "GET"
    };
    let request = Request::builder().method(method).uri(target);
    let request = request.header(header.0, header.1).body(Body::empty())?;
    let (head, body) = app.clone().oneshot(request).await?.into_parts();
    ensure!(head.status.is_success(), "{target} gave {}", head.status);
    Ok((head.headers, body.collect().await?.to_bytes().len()))
}

async fn quotas(rig: Rig) -> Result<()> {
    let quota = |hours| Quota::new(2, HOUR * hours).algorithm(Algorithm::SlidingLog);
    let quotas = (1..=16).map(|hours| quota(hours).block_for(HOUR));
    let limiter = RateLimiter::new(&rig.redis, "api", quotas);
    for is_allowed in [true, true, false] {
        let checks = try_join_all((0..1000).map(|key| limiter.check(key.to_string()))).await?;
        ensure!(checks.iter().all(|it| it.is_allowed() == is_allowed));
    }
    Ok(())
}

async fn log(mut rig: Rig) -> Result<()> {
    let entry = "redis.call('ZADD', KEYS[1], string.format('%d', START + i), i .. ':1')";
    let now = std::time::UNIX_EPOCH.elapsed()?.as_micros() - 1_000_000;
    for (key, start) in [("live", now), ("old", 1)] {
        let step = entry.replace("START", &start.to_string());
        (rig.repeat(100_000, &format!("rl:rate1:api:{{{key}}}:l1h"), &step)).await?;
    }
    let quota = Quota::per_hour(100_000).algorithm(Algorithm::SlidingLog);
    let limiter = RateLimiter::new(&rig.redis, "api", quota);
    limiter.refund("live", 100_000).await?;
    for key in ["live", "old"] {
        ensure!(limiter.check(key).await?.remaining() == 99_999);
    }
    Ok(())
}

async fn session(rig: Rig) -> Result<()> {
    // 13,000 fields of five bytes.
    let fill = async |session: Session| {
        for field in 0..13_000 {
            session.insert(&format!("{field:04x}"), 1).await?;
        }
        redis_layers::Result::<()>::Ok(())
    };
    let read = async |it: Session| {
        it.get::<u8>("0000")
            .await
            .map(|one| "x".repeat(one.into_iter().count()))
    };
    let app = Router::new()
        .route("/fill", get(fill))
        .route("/read", get(read))
        .route("/clear", get(async |it: Session| it.clear().await))
        .route("/end", get(async |it: Session| it.destroy().await))
        .layer(SessionLayer::new(&rig.redis));
    let (headers, _) = call(&app, "/fill", ("cookie", "")).await?;
    let cookie = headers["set-cookie"].to_str()?.split(';').next();
    let cookie = ("cookie", cookie.context("no cookie")?);
    for (step, length) in [("/fill", 1), ("/clear", 0), ("/fill", 1), ("/end", 0)] {
        call(&app, step, cookie).await?;
        let reads = try_join_all((0..200).map(|_| call(&app, "/read", cookie))).await?;
        ensure!(reads.iter().all(|read| read.1 == length));
    }
    Ok(())
}

async fn user(mut rig: Rig) -> Result<()> {
    let step = "redis.call('HSET', 'rl:session1:s:{' .. i .. '}', 's', '1:x', 'u', 'a', 'g', 'g')
        redis.call('ZADD', KEYS[1], string.format('%d', 4e12 + i), 'g:' .. i)";
    rig.repeat(20_000, "rl:session1:s:{a}:user", step).await?;
    let sessions = Sessions::new(&rig.redis, "s");
    ensure!(sessions.list("a").await?.len() == 20_000);
    ensure!(sessions.revoke_all("a").await? == 20_000);
    Ok(())
}

async fn value(rig: Rig) -> Result<()> {
    let cache = Cache::new(&rig.redis, "values", HOUR).max_value_size(64 * MIB);
    let value = text(64 * MIB);
    for _ in 0..2 {
        cache.set("k", &value).await?;
        ensure!(cache.get("k").await?.as_ref() == Some(&value));
    }
    Ok(cache.invalidate("k").await?)
}

async fn variants(rig: Rig) -> Result<()> {
    let page = async || ([("vary", "accept-language")], text(255 * 1024));
    let app = Router::new().route("/", get(page));
    let app = app.layer(CacheLayer::new(&rig.redis, "pages", HOUR));
    let languages = Vec::from_iter((0..48).map(|language| format!("l{language}")));
    for language in &languages {
        call(&app, "/", ("accept-language", language)).await?;
    }
    let hits = (0..256).map(|at| call(&app, "/", ("accept-language", &languages[32 + at % 16])));
    for (headers, _) in try_join_all(hits).await? {
        ensure!(headers["cache-status"].to_str()?.contains("hit"));
    }
    Ok(())
}

async fn tags(rig: Rig) -> Result<()> {
    let tags = |key: &str, _: Option<&u32>| (0..64).map(|it| format!("{key}-{it:090}")).collect();
    let cache = || Cache::new(&rig.redis, "tagged", HOUR).tags(tags);
    let (writer, reader) = (cache(), cache());
    let keys = Vec::from_iter((0..1000).map(|key| key.to_string()));
    try_join_all(keys.iter().map(|key| writer.set(key, &1))).await?;
    for _ in 0..2 {
        ensure!(reader.get_many(&keys).await? == [Some(1); 1000]);
    }
    Ok(())
}

async fn replay(rig: Rig) -> Result<()> {
    let layer = IdempotencyLayer::new(&rig.redis, "orders", Key::path());
    let app = Router::new().route("/", axum::routing::post(async || text(MIB)));
    let app = app.layer(layer);
    let keys = Vec::from_iter((0..64).map(|key| format!("key-{key}")));
    for is_replay in [false, true] {
        let posts = keys
            .iter()
            .map(|key| call(&app, "/", ("idempotency-key", key)));
        for (headers, _) in try_join_all(posts).await? {
            ensure!(headers.contains_key("idempotent-replayed") == is_replay);
        }
    }
    Ok(())
}

async fn line(mut rig: Rig) -> Result<()> {
    // All but the last of 10,000 waiters have died.
    let step = "redis.call('ZADD', KEYS[1], i + 1, 'a.' .. i, i < 9998 and '-1' or '-4000000000000', '~a.' .. i)";
    rig.repeat(9_999, "rl:lock1:line:{k}", step).await?;
    ensure!(Locker::new(&rig.redis, "line").try_lock("k").await.is_err());
    Ok(())
}

async fn jobs(rig: Rig) -> Result<()> {
    let (queue, job) = (Queue::new(&rig.redis, "jobs"), NewJob::new(text(MIB)));
    let delayed = job.clone().delay(Duration::from_millis(1));
    let jobs = [&job, &delayed].into_iter().cycle().take(100);
    try_join_all(jobs.map(|job| queue.enqueue_job(job))).await?;
    let group = queue.group("g");
    let all_dead = async {
        while group.stats().await.is_ok_and(|stats| stats.dead() < 100) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let worker = queue.worker("g").max_attempts(2);
    let worker = worker.backoff(Duration::ZERO, Duration::ZERO);
    worker.run_fn(async |_| Err("no".into()), all_dead).await?;
    ensure!(group.dead_letters(0, 100).await?.len() == 100);
    ensure!(group.requeue_all().await? == 100);
    Ok(())
}

async fn trim(mut rig: Rig) -> Result<()> {
    let step = "redis.call('XADD', KEYS[1], '1-' .. i + 1, 'job', '11')";
    let stream = "rl:queue1:jobs:{jobs}";
    rig.repeat(1_000_000, stream, step).await?;
    let step = "redis.call('XGROUP', 'CREATE', KEYS[1], 'g', '$')";
    rig.repeat(1, stream, step).await?;
    ensure!(Queue::<u8>::new(&rig.redis, "jobs").trim().await? == 1_000_000);
    Ok(())
}

async fn board(rig: Rig) -> Result<()> {
    let of = |period| {
        Leaderboard::new(&rig.redis, "b")
            .period(period)
            .with_data::<String>()
    };
    let periods = [Period::Daily, Period::Weekly, Period::Monthly].into_iter();
    let board = periods.fold(of(Period::AllTime), |all, it| all.also_feeds(&of(it)));
    let board = board.ties(Ties::Shared);
    let members = Vec::from_iter((0..1000).map(|member| format!("{member:0256}")));
    let scores = members.iter().zip(0..);
    let scores = scores.map(|(member, score)| Submission::set(member, score).data(text(4096)));
    try_join_all(scores.map(|score| board.submit(score))).await?;
    let (tops, among) = tokio::try_join!(
        try_join_all((0..16).map(|_| board.top(1000))),
        board.among(&members),
    )?;
    ensure!(tops.iter().chain([&among]).all(|it| it.len() == 1000));
    Ok(())
}

async fn bloom(rig: Rig) -> Result<()> {
    // Just under 1 GiB, with the most hashes.
    let filter = BloomFilter::new(&rig.redis, "f", 195_000_000, 1e-9)?;
    let items = Vec::from_iter((0..20_000).map(|item| item.to_string()));
    let mut rebuild = filter.begin_rebuild().await?;
    rebuild.insert_many(&items[..10_000]).await?;
    rebuild.finish().await?;
    filter.insert_many(&items[10_000..]).await?;
    ensure!(!filter.might_contain_many(&items).await?.contains(&false));
    Ok(())
}

async fn message(rig: Rig) -> Result<()> {
    let (channel, message) = (Channel::new(&rig.redis, "news"), text(MIB));
    let mut subscription = channel.subscribe().await?;
    for _ in 0..8 {
        try_join_all((0..8).map(|_| channel.publish(&message))).await?;
        for _ in 0..8 {
            ensure!(*subscription.recv().await?.value() == message);
        }
    }
    let watched = WatchedValue::new(&rig.redis, "settings");
    watched.set(&message).await?;
    let values = try_join_all((0..256).map(|_| watched.get())).await?;
    ensure!(values.iter().all(|value| value.as_ref() == Some(&message)));
    Ok(())
}

/// So many at once that the batches are full: of small messages, and then by their bytes.
async fn publishers(rig: Rig) -> Result<()> {
    let channel = Channel::new(&rig.redis, "news");
    let mut subscription = channel.subscribe().await?;
    for message in [text(100), text(2000)].iter().cycle().take(16) {
        try_join_all((0..1000).map(|_| channel.publish(message))).await?;
        for _ in 0..1000 {
            ensure!(subscription.recv().await?.value() == message);
        }
    }
    Ok(())
}

async fn tracked(rig: Rig) -> Result<()> {
    crate::jobs::largest_tracked_jobs(rig.redis).await
}
