//! The waiting room, with and without HTTP.

mod layer;
mod line;

use std::time::Duration;

use redis_layers::waiting_room::{Entrance, WaitingRoom};

use crate::support::{Admin, Backend, Clock, eventually};

const SECOND: Duration = Duration::from_secs(1);

async fn room(backend: &Backend, capacity: u32) -> WaitingRoom {
    WaitingRoom::new(&backend.connect().await, "sale", capacity)
}

/// 0 for a visitor who is inside.
async fn position(room: &WaitingRoom, visitor: &str) -> u32 {
    match room.enter(visitor).await.unwrap() {
        Entrance::Inside => 0,
        Entrance::Waiting(place) => place.position(),
    }
}

/// Each letter asks in turn.
async fn positions(room: &WaitingRoom, visitors: &str) -> Vec<u32> {
    let mut positions = Vec::new();
    for visitor in visitors.chars() {
        positions.push(position(room, &visitor.to_string()).await);
    }
    positions
}

/// Moves the room's clock, which follows that of Redis only in small steps.
async fn pass(room: &WaitingRoom, clock: &Clock, seconds: std::ops::RangeInclusive<u32>) {
    for second in seconds {
        clock.set_ahead(SECOND * second);
        room.leave("nobody").await.unwrap();
    }
}
