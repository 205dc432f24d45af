//! Servers under all the load that wrk can give.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::timeout;

use super::CONNECTIONS;
use super::contender::Contender;
use super::wrk::Wrk;
use crate::Effort;
use crate::apps::{Layer, Side, Workload};
use crate::samples::{Samples, turns};
use crate::store::{Link, Store};

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(300);

/// One run. Costs are per request, and memory is the most that was seen.
struct Measured {
    per_second: f64,
    server_us: f64,
    redis_us: f64,
    round_trips: f64,
    resident_bytes: f64,
}

pub async fn throughput(workload: Workload, effort: Effort) -> Result<Samples> {
    let store = Store::start(Link::Loopback).await?;
    let mut contenders =
        Contender::start_all(&store, workload, &Side::ALL, workload.keys()).await?;
    if workload.layer() == Layer::Limit {
        let (ours, peer) = (
            shape(&mut contenders[0]).await?,
            shape(&mut contenders[1]).await?,
        );
        ensure!(ours == peer, "we send {ours:?}, but the peer {peer:?}");
    }
    for contender in &mut contenders {
        let warm_up = load(&store, contender, CONNECTIONS, 1).await;
        warm_up.context(contender.app.side)?;
    }
    let mut samples = Samples::default();
    for turn in turns(effort.rounds, contenders.len()) {
        let contender = &mut contenders[turn];
        let side = contender.app.side;
        let run = load(&store, contender, CONNECTIONS, effort.seconds).await;
        let run = run.context(side)?;
        samples.push(side, "per_second", run.per_second);
        samples.push(side, "server_us", run.server_us);
        samples.push(side, "redis_us", run.redis_us);
        samples.push(side, "round_trips", run.round_trips);
    }
    for contender in &mut contenders {
        let side = contender.app.side;
        contender.audit().await.context(side)?;
        // A free lock has no key.
        if workload.layer() != Layer::Lock {
            let bytes = store.bytes(side).await?;
            samples.push(side, "key_bytes", bytes / workload.keys() as f64);
        }
    }
    Ok(samples.compare("per_second"))
}

/// Ours as in [`throughput`], beside ours with ten times the connections and keys.
pub async fn scale(workload: Workload, effort: Effort) -> Result<Samples> {
    let mut sizes = Vec::new();
    for (size, factor) in [("small", 1), ("large", 10)] {
        let store = Store::start(Link::Loopback).await?;
        let ours = Contender::start(&store, workload, Side::Ours, workload.keys() * factor).await?;
        let idle_bytes = ours.server.stats().await?.resident_bytes;
        sizes.push((size, CONNECTIONS * factor, idle_bytes, ours, store));
    }
    let mut samples = Samples::default();
    for turn in turns(effort.rounds, sizes.len()) {
        let (size, connections, idle_bytes, ours, store) = &mut sizes[turn];
        let run = load(store, ours, *connections, effort.seconds).await?;
        let growth = run.resident_bytes - *idle_bytes;
        samples.push(*size, "cpu_us", run.server_us + run.redis_us);
        samples.push(*size, "kib", growth / 1024.0 / *connections as f64);
    }
    for (.., ours, _) in &mut sizes {
        ours.audit().await?;
    }
    samples.ratio("time_growth", "large_cpu_us", "small_cpu_us");
    samples.ratio("memory_growth", "large_kib", "small_kib");
    Ok(samples)
}

pub async fn hold(workload: Workload, side: Side) -> Result<()> {
    let store = Store::start(Link::Loopback).await?;
    let mut contender = Contender::start(&store, workload, side, workload.keys()).await?;
    let server = contender.server.process.id().context("the server ended")?;
    println!("server: perf record -g -p {server} -- sleep 5");
    let redis = store.info("process_id").await?;
    println!("redis:  perf record -g -p {redis} -- sleep 5");
    loop {
        let run = tokio::select! {
            biased;
            interrupted = tokio::signal::ctrl_c() => return Ok(interrupted?),
            run = load(&store, &mut contender, CONNECTIONS, 5) => run?,
        };
        println!(
            "{:.0} requests a second, each {:.1} µs in the server and {:.1} µs in Redis",
            run.per_second, run.server_us, run.redis_us
        );
    }
}

async fn load(
    store: &Store,
    contender: &mut Contender,
    connections: usize,
    seconds: u32,
) -> Result<Measured> {
    let (app, server) = (&contender.app, &contender.server);
    let takes_locks = app.workload.layer() == Layer::Lock && app.side != Side::Bare;
    if takes_locks {
        // rslock keeps the locks of requests that were cut off when the last run ended.
        store.flush(app.side).await?;
    }
    let wrk = Wrk::new(&contender.requests)?;
    let (before, redis_before) = (server.stats().await?, store.usage().await?);
    let mut running = pin!(wrk.run(server.address, connections, seconds));
    let mut resident_bytes = before.resident_bytes;
    let run = loop {
        match timeout(MEMORY_SAMPLE_INTERVAL, &mut running).await {
            Ok(run) => break run?,
            Err(_) => resident_bytes = resident_bytes.max(server.stats().await?.resident_bytes),
        }
    };
    let (after, redis) = (server.stats().await?, store.usage().await?);

    let (responses, refused) = (run.responses, run.refused);
    let expected = if app.is_refusing() { responses } else { 0 };
    ensure!(refused == expected, "{refused} of {responses} were refused");
    let runs = after.handler_runs - before.handler_runs;
    // Requests in flight at the end may have run without being counted as responses.
    let expected = match contender.runs_handler() {
        true => responses..=responses + connections as u64,
        false => 0..=0,
    };
    ensure!(
        expected.contains(&runs),
        "{runs} handler runs for {responses} responses"
    );
    let count = responses as f64;
    let writes = redis.writes - redis_before.writes;
    ensure!(
        !takes_locks || writes >= 2.0 * count,
        "{writes} writes cannot have taken and released {responses} locks"
    );

    contender.served_each +=
        responses.saturating_sub(connections as u64) / contender.requests.len() as u64;
    Ok(Measured {
        per_second: count / run.micros * 1e6,
        server_us: (after.cpu_us - before.cpu_us) / count,
        redis_us: (redis.cpu_us - redis_before.cpu_us) / count,
        round_trips: redis.reads_since(&redis_before) / count,
        resident_bytes,
    })
}

/// The names of a response's headers, and the length of its body.
async fn shape(contender: &mut Contender) -> Result<(BTreeSet<String>, usize)> {
    let responses = contender.read_responses(contender.server.address).await?;
    let names = responses[0].headers().keys().map(ToString::to_string);
    Ok((names.collect(), responses[0].body().len()))
}
