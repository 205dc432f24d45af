//! One server's shared connections for small commands, behind a deadline and a circuit breaker.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Pipeline, Value};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::breaker::Breaker;
use super::command::key_of;
use crate::client::connection::connector::Connector;
use crate::client::connection::deadline::{Timestamp, unless_silent};
use crate::client::connection::link::Link;
use crate::client::connection::pool::Pool;
use crate::client::failure;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{OwnedTask, sleep};
use crate::telemetry;

const PROBE_INTERVAL: Duration = Duration::from_millis(50);

/// Keeps a server that stays read-only from causing a reconnect for each write.
const MIN_AGE_TO_REPLACE: Duration = Duration::from_millis(100);

pub(crate) struct Server {
    pub(crate) connector: Connector,
    pub(crate) breaker: Arc<Breaker>,
    pool: Pool,
    /// On any connection of the pool.
    last_reply: Timestamp,
    /// Held by the one caller who pings for all that wait for something slow.
    pinging: tokio::sync::Mutex<()>,
    refresh_topology: Arc<Notify>,
    recovery: Mutex<Option<OwnedTask<()>>>,
}

impl Server {
    pub(crate) fn new(connector: Connector, refresh_topology: Arc<Notify>) -> Self {
        let breaker = Arc::new(Breaker::new(Arc::clone(&connector.label)));
        Self {
            pool: Pool::standing(&connector, &breaker),
            connector,
            breaker,
            last_reply: Timestamp::now(),
            pinging: tokio::sync::Mutex::default(),
            refresh_topology,
            recovery: Mutex::default(),
        }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.connector.config.timeout
    }

    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.timeout()
    }

    /// Fails while the breaker is open. The visit makes sure that something is there to close it.
    pub(crate) fn check(&self) -> Result<()> {
        let visit = |_: &Error| drop(self.connector.home.visit());
        self.breaker.check().inspect_err(visit)
    }

    /// Waits for a first connection, for longer than an operation would.
    pub(crate) async fn connect(&self) -> Result<()> {
        self.pool.share().await.map(drop)
    }

    /// A connection for one caller alone, outside the pool's count.
    pub(crate) async fn dedicated(&self) -> Result<Link> {
        self.breaker.check()?;
        let connection = self.connector.connect().await;
        let connection = connection.inspect_err(|_| self.refresh_topology.notify_one())?;
        Ok(Link::new(
            connection,
            self.breaker.outages(),
            &self.connector.home,
        ))
    }

    /// Changes whenever a shared connection opens, which may be to another process.
    pub(crate) fn generation(&self) -> u64 {
        self.pool.generation()
    }

    /// One round trip on a shared connection. Refusals come back as values.
    pub(crate) async fn exchange(
        &self,
        pipeline: &Pipeline,
        deadline: Instant,
    ) -> Result<Vec<Value>> {
        self.check()?;
        let start = Instant::now();
        let limit = deadline.duration_since(start);
        let link = self.connected(limit, pin!(self.pool.share())).await;
        let link = link.inspect_err(|error| self.trip(error, pipeline))?;
        let replies = self.exchange_on(&link, pipeline, limit).await;
        match &replies {
            Ok(_) => {
                self.last_reply.set_to_now();
                telemetry::time("redis_layers_round_trip_seconds", self.label(), start);
            }
            // A caller with little time left proves nothing about the connection.
            Err(error) if error.kind() == ErrorKind::TimedOut && limit >= self.timeout() / 2 => {
                // If the server answers on another connection, only this one is dead.
                if self.last_reply.get().elapsed() >= self.timeout() / 2 && !link.is_left_behind() {
                    self.trip(error, pipeline);
                }
                link.mark_broken();
            }
            Err(_) => {}
        }
        replies
    }

    /// Waits for a connection. On a long link, a handshake alone can take longer than `limit`.
    pub(crate) async fn connected(
        &self,
        limit: Duration,
        connecting: Pin<&mut impl Future<Output = Result<Link>>>,
    ) -> Result<Link> {
        let link = unless_silent(limit + self.pool.handshake_time(), || None, connecting).await;
        link.unwrap_or_else(|| {
            let message = format!("Redis at {} took no connection in time", self.label());
            Err(Error::new(ErrorKind::TimedOut, message).with_may_have_run(false))
        })
    }

    /// One round trip, which fails when `link` has been silent for `limit`.
    pub(crate) async fn exchange_on(
        &self,
        link: &Link,
        pipeline: &Pipeline,
        limit: Duration,
    ) -> Result<Vec<Value>> {
        let heard_at = || Some(link.last_reply());
        let replies = match unless_silent(limit, heard_at, pin!(link.send(pipeline))).await {
            Some(Ok(replies)) => replies,
            Some(Err(cause)) => match cause.clone().into_server_errors().as_deref() {
                Some([(_, refusal), ..]) => vec![Value::ServerError(refusal.clone())],
                _ => {
                    link.mark_broken();
                    return Err(failure::disconnected(self.label(), cause));
                }
            },
            None => return Err(self.timed_out()),
        };
        if replies.iter().any(needs_new_connection) {
            self.refresh_topology.notify_one();
            if link.age() >= MIN_AGE_TO_REPLACE {
                link.mark_broken();
            }
        }
        Ok(replies)
    }

    /// Waits for `work` on another connection, which may rightly take longer than the timeout, for
    /// as long as the server answers here. Nothing is asked during the first `quiet` period.
    pub(crate) async fn while_answering<T>(
        &self,
        quiet: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let watching = async {
            let outages = self.breaker.outages();
            let mut pause = quiet + self.timeout() / 8;
            loop {
                sleep(pause).await;
                pause = self.timeout() / 8;
                let _turn = self.pinging.lock().await;
                if self.last_reply.get().elapsed() >= pause {
                    // Boxed, since many may wait and only one pings.
                    let _ = Box::pin(self.exchange(&probe(None), self.deadline())).await;
                }
                if self.breaker.outages() != outages || self.breaker.check().is_err() {
                    return Err(self.timed_out());
                }
            }
        };
        tokio::select! {
            biased;
            output = work => output,
            silent = watching => silent,
        }
    }

    pub(crate) fn timed_out(&self) -> Error {
        failure::timed_out(self.label(), self.timeout())
    }

    fn label(&self) -> &Arc<str> {
        &self.connector.label
    }

    /// Opens the breaker. A task closes it, so that no request pays for a probe.
    fn trip(&self, cause: &Error, unanswered: &Pipeline) {
        let mut recovery = self.recovery.lock();
        if !self.breaker.open(cause) {
            return;
        }
        let probe = probe(unanswered.cmd_iter().find_map(key_of));
        let (pool, timeout, timed_out) = (self.pool.clone(), self.timeout(), self.timed_out());
        let (breaker, refresh_topology) = (
            Arc::clone(&self.breaker),
            Arc::clone(&self.refresh_topology),
        );
        refresh_topology.notify_one();
        let probing = async move {
            loop {
                let cause = match pool.share().await {
                    Ok(link) => {
                        match unless_silent(timeout, || None, pin!(link.send(&probe))).await {
                            Some(Ok(_)) => return breaker.close(),
                            _ => {
                                link.mark_broken();
                                timed_out.clone()
                            }
                        }
                    }
                    Err(cause) => cause,
                };
                breaker.stay_open(&cause);
                refresh_topology.notify_one();
                sleep(PROBE_INTERVAL).await;
            }
        };
        *recovery = Some(self.connector.home.spawn(Box::pin(probing)).owned());
    }
}

/// A server that has paused its writes still answers PING, but holds back every script. So the
/// probe is a script that does nothing, for the key that got no answer. Any reply will do.
fn probe(key: Option<&[u8]>) -> Pipeline {
    let mut probe = Pipeline::new();
    match key {
        Some(key) => probe.cmd("EVAL").arg(("return 1", 1, key)),
        None => probe.cmd("PING"),
    };
    probe
}

/// After a failover behind one name, or when a login has expired, only a new connection helps.
fn needs_new_connection(reply: &Value) -> bool {
    let Value::ServerError(refusal) = reply else {
        return false;
    };
    matches!(failure::code_of(refusal), "READONLY" | "NOAUTH")
}
