//! A connection whose health is tracked, and the bb8 manager for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use redis::aio::MultiplexedConnection;
use tokio::sync::watch;
use tokio::time::Instant;

use super::breaker::Breaker;
use super::connector::Connector;
use crate::error::{Error, ErrorKind, Result};

/// After this long without a reply, the server may have closed the connection unnoticed.
const IDLE: Duration = Duration::from_millis(10);

/// Clones share one socket.
#[derive(Clone)]
pub(super) struct Link {
    pub(super) connection: MultiplexedConnection,
    state: Arc<State>,
}

struct State {
    opened_at: Instant,
    last_reply_micros: AtomicU64,
    is_broken: AtomicBool,
    outages_before: u64,
}

impl Link {
    pub(super) fn age(&self) -> Duration {
        self.state.opened_at.elapsed()
    }

    pub(super) fn last_reply(&self) -> Instant {
        self.state.opened_at + Duration::from_micros(self.state.last_reply_micros.load(Relaxed))
    }

    pub(super) fn note_reply(&self) {
        let micros = u64::try_from(self.age().as_micros()).unwrap_or(u64::MAX);
        self.state.last_reply_micros.store(micros, Relaxed);
    }

    pub(super) fn is_broken(&self) -> bool {
        self.state.is_broken.load(Relaxed)
    }

    pub(super) fn mark_broken(&self) {
        self.state.is_broken.store(true, Relaxed);
    }

    /// Whether the server has hung up, found without a round trip.
    ///
    /// A command lost on such a connection could not be sent again, since it might have run. The
    /// redis crate shows the state only by failing a command at once, and drops one that is
    /// abandoned before it is written.
    pub(super) async fn is_closed(&mut self) -> bool {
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

pub(super) struct LinkManager {
    pub(super) connector: Connector,
    pub(super) breaker: Arc<Breaker>,
    /// bb8 keeps the cause of a failed connect from those who wait for it.
    pub(super) failures: watch::Sender<Option<Error>>,
}

impl bb8::ManageConnection for LinkManager {
    type Connection = Link;
    type Error = Error;

    async fn connect(&self) -> Result<Link> {
        let connection = self.connector.connect().await.inspect_err(|error| {
            self.failures.send_replace(Some(error.clone()));
        })?;
        let state = State {
            opened_at: Instant::now(),
            last_reply_micros: AtomicU64::new(0),
            is_broken: AtomicBool::new(false),
            outages_before: self.breaker.outages(),
        };
        Ok(Link {
            connection,
            state: Arc::new(state),
        })
    }

    async fn is_valid(&self, link: &mut Link) -> Result<()> {
        if self.has_broken(link) || link.is_closed().await {
            return Err(Error::new(ErrorKind::Unavailable, "the connection closed"));
        }
        Ok(())
    }

    fn has_broken(&self, link: &mut Link) -> bool {
        link.is_broken() || link.state.outages_before != self.breaker.outages()
    }
}
