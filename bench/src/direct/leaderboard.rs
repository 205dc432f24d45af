//! The same queries on a large board and on one ten times as large.

use std::time::Instant;

use anyhow::{Result, ensure};
use redis_layers::Redis;
use redis_layers::leaderboard::Leaderboard;

use super::in_parallel;
use crate::Effort;
use crate::apps::Side;
use crate::samples::{Samples, micros_since, quantile, turns};
use crate::store::{Link, Store};

pub const LEADERBOARD_QUERIES: [&str; 4] = ["top", "entry", "around", "ranks"];
const SIZES: [(&str, u64); 2] = [("small", 100_000), ("large", 1_000_000)];
const CALLS: u64 = 200;

pub async fn leaderboard(effort: Effort) -> Result<Samples> {
    let store = Store::start(Link::Loopback).await?;
    let redis = Redis::connect(store.url(Side::Ours)).await?;
    for (size, members) in SIZES {
        let board = Leaderboard::new(&redis, size);
        in_parallel(members, move |index| {
            let board = board.clone();
            async move {
                let rank = scattered(index, members);
                board.set(&member(rank), (members - rank) as i64).await?;
                Ok(())
            }
        })
        .await?;
    }
    let mut samples = Samples::default();
    let mut ranks_asked = 0..;
    for query in LEADERBOARD_QUERIES {
        for (size, members) in turns(effort.rounds, SIZES.len()).map(|turn| SIZES[turn]) {
            let board = Leaderboard::new(&redis, size);
            let mut latencies = Vec::new();
            for index in ranks_asked.by_ref().take(CALLS as usize) {
                let start = Instant::now();
                ask(
                    &board,
                    query,
                    scattered(index, members).clamp(10, members - 10),
                )
                .await?;
                latencies.push(micros_since(start));
            }
            samples.push(query, &format!("{size}_us"), quantile(&latencies, 0.5));
        }
        let figure = |name| format!("{query}_{name}");
        samples.ratio(&figure("growth"), &figure("large_us"), &figure("small_us"));
    }
    Ok(samples)
}

async fn ask(board: &Leaderboard, query: &str, rank: u64) -> Result<()> {
    let (entries, ranks) = match query {
        "top" => (board.top(10).await?, 1..=10),
        "entry" => (
            Vec::from_iter(board.entry(&member(rank)).await?),
            rank..=rank,
        ),
        "around" => (board.around(&member(rank), 5).await?, rank - 5..=rank + 5),
        _ => (board.ranks(rank..=rank + 9).await?, rank..=rank + 9),
    };
    let found = entries
        .iter()
        .map(|entry| (entry.rank(), entry.member().to_owned()));
    let expected = ranks.map(|rank| (rank, member(rank)));
    ensure!(
        found.eq(expected),
        "{query} at rank {rank} gave {entries:?}"
    );
    Ok(())
}

/// Visits each rank once, out of order: the factor is a prime that divides neither size.
fn scattered(index: u64, members: u64) -> u64 {
    index * 611_953 % members + 1
}

fn member(rank: u64) -> String {
    format!("player-{rank}")
}
