//! The leaderboard.

use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use redis_layers::Redis;
use redis_layers::leaderboard::{Entry, Leaderboard, Score};
use serde::{Deserialize, Serialize};

use crate::problem::{self, Answer, Problem};

const NO_NAME: Problem = Problem::Refused(StatusCode::BAD_REQUEST, "a player needs a name");
const BAD_POINTS: &str =
    r#"send JSON such as {"points": 5}, with a whole number of up to 15 digits"#;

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
        .route("/scores/", post(async || NO_NAME))
        .route("/scores/{player}", post(add))
        .with_state(Leaderboard::new(redis, "players"))
}

/// Answers with the player's own standing, which may be outside the top ten.
async fn add(
    State(board): State<Leaderboard>,
    Path(player): Path<String>,
    body: Result<Json<Points>, JsonRejection>,
) -> Answer<Json<Standing>> {
    if player.trim().is_empty() {
        return Err(NO_NAME);
    }
    let player = problem::name(&player)?;
    let Json(Points { points }) =
        body.map_err(|error| Problem::Refused(error.status(), BAD_POINTS))?;
    let points = (points.to_i64()).ok_or(Problem::Refused(StatusCode::BAD_REQUEST, BAD_POINTS))?;
    let outcome = board.add(player, points).await?;
    Ok(Json(Standing {
        rank: outcome.rank(),
        player: player.to_owned(),
        score: outcome.score(),
    }))
}

async fn top_ten(State(board): State<Leaderboard>) -> Answer<Json<Vec<Standing>>> {
    let standing = |entry: &Entry| Standing {
        rank: entry.rank(),
        player: entry.member().to_owned(),
        score: entry.score(),
    };
    Ok(Json(board.top(10).await?.iter().map(standing).collect()))
}
