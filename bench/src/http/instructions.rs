//! The work of one request, counted by callgrind. Unlike a clock, it gives the same on a busy machine.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tokio::process::Command;

use super::CONNECTIONS;
use super::client::Client;
use super::contender::Contender;
use crate::apps::{Side, Workload};
use crate::samples::Samples;
use crate::store::{Link, Store};

const KEYS: usize = 256;
const REQUESTS_EACH: usize = 100;
const ALLOCATORS: [&str; 4] = ["malloc", "calloc", "realloc", "posix_memalign"];

/// Leaves each side's profile in `target/callgrind/`, for `callgrind_annotate`.
pub async fn instructions(name: &str, workload: Workload) -> Result<Samples> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/callgrind");
    std::fs::create_dir_all(&directory)?;
    let (store, mut samples) = (Store::start(Link::Loopback).await?, Samples::default());
    let mut totals = Vec::new();
    for side in Side::ALL {
        let profile = directory.join(format!("{name}-{side}"));
        let (instructions, allocations) =
            count(&store, workload, side, profile).await.context(side)?;
        samples.push(side, "instructions", instructions);
        samples.push(side, "allocations", allocations);
        totals.push(instructions);
    }
    let [ours, peer, bare] = totals[..] else {
        unreachable!("there are three sides");
    };
    samples.push("added", "vs_peer", (ours - bare) / (peer - bare));
    Ok(samples)
}

async fn count(
    store: &Store,
    workload: Workload,
    side: Side,
    profile: PathBuf,
) -> Result<(f64, f64)> {
    let mut valgrind = Command::new("valgrind");
    valgrind.args([
        "--quiet",
        "--tool=callgrind",
        "--fair-sched=yes",
        "--compress-strings=no",
    ]);
    valgrind.arg(format!("--callgrind-out-file={}", profile.display()));
    valgrind
        .arg(std::env::current_exe()?)
        .env("TOKIO_WORKER_THREADS", "1");
    let keys = workload.keys().min(KEYS);
    let contender = Contender::start_as(valgrind, store, workload, side, keys).await?;
    let connecting = (0..CONNECTIONS).map(|_| Client::connect(contender.server.address));
    let mut clients = try_join_all(connecting).await?;

    send(&contender, &mut clients, REQUESTS_EACH / 10).await?;
    control(&contender, "--zero").await?;
    send(&contender, &mut clients, REQUESTS_EACH).await?;
    control(&contender, "--dump").await?;

    let dump = std::fs::read_to_string(profile.with_extension("1"))?;
    let total = dump.lines().find_map(|line| line.strip_prefix("totals: "));
    let total: f64 = total.context("the profile has no total")?.parse()?;
    let requests = (CONNECTIONS * REQUESTS_EACH) as f64;
    Ok((total / requests, allocations(&dump) / requests))
}

/// Each connection has keys of its own, so that no two requests meet at a lock or a session.
async fn send(contender: &Contender, clients: &mut [Client], each: usize) -> Result<()> {
    let sending = clients
        .iter_mut()
        .enumerate()
        .map(async |(number, client)| {
            for round in 0..each {
                let key = (number + round * CONNECTIONS) % contender.requests.len();
                let response = client.send(&contender.requests[key]).await?;
                contender.app.check(key, &response)?;
            }
            anyhow::Ok(())
        });
    try_join_all(sending.collect::<Vec<_>>()).await.map(drop)
}

async fn control(contender: &Contender, action: &str) -> Result<()> {
    let process = contender
        .server
        .process
        .id()
        .context("the server has ended")?;
    let mut control = Command::new("callgrind_control");
    control.args([action, &process.to_string()]);
    control.stdout(Stdio::null()).stderr(Stdio::null());
    ensure!(
        control.status().await?.success(),
        "callgrind_control failed"
    );
    Ok(())
}

/// A call is a line `cfn=NAME`, and then one `calls=COUNT TARGET`.
fn allocations(dump: &str) -> f64 {
    let calls = dump
        .lines()
        .zip(dump.lines().skip(1))
        .filter_map(|(function, calls)| {
            let count = calls
                .strip_prefix("calls=")?
                .split(' ')
                .next()?
                .parse::<f64>();
            count.ok().filter(|_| {
                function
                    .strip_prefix("cfn=")
                    .is_some_and(|it| ALLOCATORS.contains(&it))
            })
        });
    calls.sum()
}
