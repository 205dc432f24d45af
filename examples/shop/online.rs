//! Who has the shop open, on any copy. `account.rs` joins them.

use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use redis_layers::Redis;
use redis_layers::presence::{Membership, Presence};

use crate::problem::Answer;

const ROOM: &str = "shop";

/// The users of a copy that is killed are gone after this long.
const LEASE: Duration = Duration::from_secs(8);

const PAGE: usize = 1000;

#[derive(Clone)]
pub(crate) struct Online(Presence<()>);

impl Online {
    pub(crate) fn new(redis: &Redis) -> Self {
        Self(Presence::new(redis, "online").lease(LEASE))
    }

    pub(crate) fn routes(&self) -> Router {
        Router::new().route("/online", get(users).with_state(self.clone()))
    }

    /// The user is online for as long as the result lives.
    pub(crate) async fn join(&self, user: &str) -> Answer<Membership> {
        Ok(self.0.join(ROOM, user, &()).await?)
    }
}

async fn users(State(Online(presence)): State<Online>) -> Answer<Json<Vec<String>>> {
    let mut users = Vec::new();
    loop {
        let page = presence
            .members(ROOM, users.last().map(String::as_str), PAGE)
            .await?;
        users.extend(page.iter().map(|member| member.id().to_owned()));
        if page.len() < PAGE {
            return Ok(Json(users));
        }
    }
}
