//! A connection whose health is tracked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use redis::aio::MultiplexedConnection;
use redis::{Pipeline, RedisResult, Value};
use tokio::time::Instant;

use super::deadline::Timestamp;
use crate::runtime::Home;

/// After this long without a reply, the server may have closed the connection unnoticed.
const IDLE: Duration = Duration::from_millis(10);

/// Clones share one socket.
#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) connection: MultiplexedConnection,
    state: Arc<State>,
}

struct State {
    opened_at: Instant,
    last_reply: Timestamp,
    is_broken: AtomicBool,
    outages_before: u64,
    home: Home,
    had_moved: bool,
}

impl Link {
    pub(crate) fn new(connection: MultiplexedConnection, outages_before: u64, home: &Home) -> Self {
        let state = State {
            opened_at: Instant::now(),
            last_reply: Timestamp::now(),
            is_broken: AtomicBool::new(false),
            outages_before,
            home: home.clone(),
            had_moved: home.has_moved(),
        };
        Self {
            connection,
            state: Arc::new(state),
        }
    }

    /// How often the server's breaker had opened before this connection did.
    pub(crate) fn outages_before(&self) -> u64 {
        self.state.outages_before
    }

    pub(crate) fn age(&self) -> Duration {
        self.state.opened_at.elapsed()
    }

    pub(crate) fn last_reply(&self) -> Instant {
        self.state.last_reply.get()
    }

    /// One round trip, for as long as it takes. Of a transaction's replies, only that of EXEC counts.
    pub(crate) async fn send(&self, pipeline: &Pipeline) -> RedisResult<Vec<Value>> {
        let (skip, count) = if pipeline.is_transaction() {
            (pipeline.len() + 1, 1)
        } else {
            (0, pipeline.len())
        };
        let mut connection = self.connection.clone();
        let replies = connection.send_packed_commands(pipeline, skip, count).await;
        self.state.last_reply.set_to_now();
        replies
    }

    /// Whether it is on a runtime that the handle has left, and which may stand still.
    pub(crate) fn is_left_behind(&self) -> bool {
        self.state.had_moved != self.state.home.has_moved()
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.state.is_broken.load(Relaxed)
    }

    pub(crate) fn mark_broken(&self) {
        self.state.is_broken.store(true, Relaxed);
    }

    /// Whether the server has hung up, found without a round trip.
    ///
    /// A command lost on such a connection could not be sent again, since it might have run. The
    /// redis crate shows the state only by failing a command at once, and drops one that is
    /// abandoned before it is written.
    pub(crate) async fn is_closed(&mut self) -> bool {
        if self.last_reply().elapsed() < IDLE {
            return false;
        }
        // One turn for the runtime to see an end of stream that is already waiting, and one for the
        // connection's task to act on it.
        tokio::task::yield_now().await;
        tokio::task::yield_now().await;
        let ping = redis::cmd("PING");
        let attempt = tokio::task::unconstrained(self.connection.send_packed_command(&ping));
        matches!(attempt.now_or_never(), Some(Err(_)))
    }
}
