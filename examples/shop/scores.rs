//! The leaderboard.

use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use redis_layers::leaderboard::{Entry, Leaderboard, Score};
use redis_layers::{Redis, Result};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Points {
    points: Score,
}

#[derive(Serialize)]
struct Standing {
    rank: u64,
    player: String,
    score: Score,
}

pub(crate) fn routes(redis: &Redis) -> Router {
    Router::new()
        .route("/scores", get(top_ten))
        .route("/scores/{player}", post(add))
        .with_state(Leaderboard::new(redis, "players"))
}

async fn add(
    State(board): State<Leaderboard>,
    Path(player): Path<String>,
    Json(Points { points }): Json<Points>,
) -> Result<Json<Standing>> {
    let outcome = board.add(&player, points).await?;
    Ok(Json(Standing {
        rank: outcome.rank(),
        player,
        score: outcome.score(),
    }))
}

async fn top_ten(State(board): State<Leaderboard>) -> Result<Json<Vec<Standing>>> {
    let standing = |entry: &Entry| Standing {
        rank: entry.rank(),
        player: entry.member().to_owned(),
        score: entry.score(),
    };
    Ok(Json(board.top(10).await?.iter().map(standing).collect()))
}
