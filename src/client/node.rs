//! One server: its bb8 pool of shared connections, behind a deadline and a circuit breaker.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, Pipeline, ServerError, Value};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::batch::{Batch, Batcher};
use super::breaker::Breaker;
use super::connector::Connector;
use super::failure;
use super::feed::FeedSlot;
use super::link::{Link, LinkManager};
use crate::error::{Error, ErrorKind, Result};
use crate::telemetry;

const PROBE_INTERVAL: Duration = Duration::from_millis(50);

/// Keeps a server that stays read-only from causing a reconnect for each write.
const MIN_AGE_TO_REPLACE: Duration = Duration::from_millis(100);

pub(super) struct Node {
    pipelining: Batcher<Server>,
    pub(super) feed: FeedSlot,
    /// Cancelled when the server stops being a master of the topology.
    pub(super) retired: CancellationToken,
}

impl Node {
    /// `suspicion` is notified whenever the server may have lost its role.
    pub(super) fn new(connector: Connector, suspicion: Arc<Notify>) -> Self {
        let breaker = Arc::new(Breaker::new(Arc::clone(&connector.label)));
        let (failures, _) = watch::channel(None);
        let manager = LinkManager {
            connector: connector.clone(),
            breaker: Arc::clone(&breaker),
            failures: failures.clone(),
        };
        let pool = bb8::Pool::builder()
            .max_size(connector.settings.pool_size)
            .min_idle(connector.settings.pool_size)
            .max_lifetime(None)
            .idle_timeout(None)
            .retry_connection(false)
            .connection_timeout(connector.connect_timeout() * 2)
            .build_unchecked(manager);
        let server = Server {
            connector,
            pool: Pool { pool, failures },
            breaker,
            suspicion,
            recovery: Mutex::default(),
        };
        Self {
            pipelining: Batcher::new(server),
            feed: FeedSlot::default(),
            retired: CancellationToken::new(),
        }
    }

    pub(super) fn server(&self) -> &Server {
        self.pipelining.batch()
    }

    /// Under load, the command shares a write and a timer with others.
    pub(super) async fn send(&self, command: Cmd) -> Result<Reply> {
        self.server().breaker.check()?;
        self.pipelining.submit(0, command).await
    }
}

pub(super) enum Reply {
    Value(Value),
    /// Carries the command back, in case it is to be sent again.
    Refused(Box<(ServerError, Cmd)>),
}

#[derive(Clone)]
struct Pool {
    pool: bb8::Pool<LinkManager>,
    failures: watch::Sender<Option<Error>>,
}

impl Pool {
    /// Gives the connection back at once: it is multiplexed, so a clone is all a caller needs.
    async fn share(&self) -> Result<Link> {
        let mut failures = self.failures.subscribe();
        let failure = tokio::select! {
            biased;
            link = self.pool.get() => match link {
                Ok(link) => return Ok(Link::clone(&link)),
                Err(_) => None,
            },
            _ = failures.changed() => self.failures.borrow().clone(),
        };
        Err(failure
            .unwrap_or_else(|| Error::new(ErrorKind::Unavailable, "cannot connect to Redis")))
    }
}

pub(super) struct Server {
    pub(super) connector: Connector,
    pub(super) breaker: Arc<Breaker>,
    pool: Pool,
    suspicion: Arc<Notify>,
    recovery: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Server {
    pub(super) fn deadline(&self) -> Instant {
        Instant::now() + self.connector.settings.timeout
    }

    /// Waits for a first connection, for longer than an operation would.
    pub(super) async fn connect(&self) -> Result<()> {
        self.pool.share().await.map(drop)
    }

    /// A connection for one caller alone, outside the pool's count.
    pub(super) async fn dedicated(&self) -> Result<Link> {
        self.breaker.check()?;
        let link = self.pool.pool.dedicated_connection().await;
        link.inspect_err(|_| self.suspicion.notify_one())
    }

    /// One round trip on a shared connection. Refusals come back as values.
    pub(super) async fn exchange(
        &self,
        pipeline: &Pipeline,
        deadline: Instant,
    ) -> Result<Vec<Value>> {
        self.breaker.check()?;
        let start = Instant::now();
        let link = timeout_at(deadline, self.pool.share()).await;
        let mut link = link
            .unwrap_or_else(|_| Err(self.timed_out()))
            .inspect_err(|error| self.trip(error))?;
        let replies = self.exchange_on(&mut link, pipeline, deadline).await;
        match &replies {
            Ok(_) => telemetry::time("redis_layers_round_trip_seconds", self.label(), start),
            // A server that answered others meanwhile is slow, not gone.
            Err(error)
                if error.kind() == ErrorKind::TimedOut
                    && link.last_reply().elapsed() >= self.connector.settings.timeout / 2
                    && deadline - start >= self.connector.settings.timeout / 2 =>
            {
                self.trip(error);
            }
            Err(_) => {}
        }
        replies
    }

    pub(super) async fn exchange_on(
        &self,
        link: &mut Link,
        pipeline: &Pipeline,
        deadline: Instant,
    ) -> Result<Vec<Value>> {
        // Of a transaction's replies, only that of EXEC counts.
        let (skip, count) = if pipeline.is_transaction() {
            (pipeline.len() + 1, 1)
        } else {
            (0, pipeline.len())
        };
        let sending = link.connection.send_packed_commands(pipeline, skip, count);
        let replies = match timeout_at(deadline, sending).await {
            Ok(Ok(replies)) => replies,
            Ok(Err(cause)) => match cause.clone().into_server_errors().as_deref() {
                Some([(_, refusal), ..]) => vec![Value::ServerError(refusal.clone())],
                _ => {
                    link.mark_broken();
                    return Err(failure::disconnected(self.label(), cause));
                }
            },
            Err(_) => return Err(self.timed_out()),
        };
        link.note_reply();
        if replies.iter().any(is_read_only) {
            // After a failover behind one name, only a new connection reaches the new master.
            self.suspicion.notify_one();
            if link.age() >= MIN_AGE_TO_REPLACE {
                link.mark_broken();
            }
        }
        Ok(replies)
    }

    pub(super) fn timed_out(&self) -> Error {
        failure::timed_out(self.label(), self.connector.settings.timeout)
    }

    fn label(&self) -> &Arc<str> {
        &self.connector.label
    }

    /// Opens the breaker. A task closes it, so that no request pays for a probe.
    fn trip(&self, cause: &Error) {
        let mut recovery = self.recovery.lock();
        if !self.breaker.open(cause) {
            return;
        }
        let pool = self.pool.clone();
        let breaker = Arc::clone(&self.breaker);
        let suspicion = Arc::clone(&self.suspicion);
        suspicion.notify_one();
        *recovery = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Err(cause) = pool.share().await {
                breaker.stay_open(&cause);
                suspicion.notify_one();
                tokio::time::sleep(PROBE_INTERVAL).await;
            }
            breaker.close();
        })));
    }
}

fn is_read_only(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(refusal) if failure::code_of(refusal) == "READONLY")
}

impl Batch for Server {
    type Request = Cmd;
    type Reply = Reply;

    const MAX_SIZE: usize = 256;

    async fn run(&self, commands: Vec<Cmd>) -> Result<Vec<Reply>> {
        let mut pipeline = Pipeline::with_capacity(commands.len());
        for command in commands {
            pipeline.add_command(command);
        }
        let values = self.exchange(&pipeline, self.deadline()).await?;
        let replies = values.into_iter().zip(pipeline.cmd_iter());
        Ok(replies
            .map(|(value, command)| match value {
                Value::ServerError(refusal) => Reply::Refused(Box::new((refusal, command.clone()))),
                value => Reply::Value(value),
            })
            .collect())
    }
}
