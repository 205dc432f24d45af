//! The application's own commands, on the handle's pool.

use std::error::Error as _;
use std::fmt::Display;
use std::io;
use std::sync::Arc;

use futures_util::future::{join, join_all};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Arg, Cmd, Pipeline, RedisError, RedisFuture, ServerError, Value};
use tokio::time::Instant;

use super::dispatch::{Dispatch, Lane};
use crate::client::failure;
use crate::client::gate::batch::LARGE;
use crate::client::gate::command::{arguments, key_of, size_of};
use crate::client::handle::Redis;
use crate::error::{Error, ErrorKind, Result};

/// Commands that would block a shared connection, or change it for everyone else.
#[rustfmt::skip]
const NEED_OWN_CONNECTION: &[&str] = &[
    "AUTH", "BLMOVE", "BLMPOP", "BLPOP", "BRPOP", "BRPOPLPUSH", "BZMPOP", "BZPOPMAX", "BZPOPMIN",
    "HELLO", "MONITOR", "MULTI", "PSUBSCRIBE", "PSYNC", "PUNSUBSCRIBE", "QUIT", "RESET", "SELECT",
    "SSUBSCRIBE", "SUBSCRIBE", "SUNSUBSCRIBE", "SYNC", "UNSUBSCRIBE", "WAIT", "WAITAOF", "WATCH",
];

/// Runs the redis crate's commands, pipelines and scripts on a handle's pool, with its deadline
/// and circuit breaker. [`Redis::key`] names a key under the handle's prefix, and `?` turns a
/// `RedisError` into an [`Error`].
///
/// Commands that block or change the connection, such as `BLPOP` and `WATCH`, are refused: use
/// [`Redis::dedicated_connection`]. On a Cluster a command goes to the master of its key, and one
/// without a key goes to a single master.
///
/// A large command is kept apart from small ones. A large reply cannot be foreseen, and would hold
/// up the layers: fetch it on a dedicated connection too.
///
/// ```no_run
/// # async fn run(redis: redis_layers::Redis) -> redis_layers::Result<()> {
/// use redis::AsyncCommands;
///
/// let views: u64 = redis.connection().hincr(redis.key("views"), "home", 1).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Connection(Redis);

impl Redis {
    /// A connection for the application's own commands. It costs nothing to make.
    pub fn connection(&self) -> Connection {
        Connection(self.clone())
    }

    /// `PREFIX:app:NAME`: a key for the application's own commands. The handle's ACL covers it, and
    /// no pattern uses it.
    pub fn key(&self, name: impl Display) -> String {
        format!("{}:app:{name}", self.prefix())
    }

    /// A new connection to the master that holds `key`, for commands that block or watch.
    ///
    /// It is the caller's alone: it has no deadline, and follows no failover.
    pub async fn dedicated_connection(
        &self,
        key: impl AsRef<[u8]>,
    ) -> Result<MultiplexedConnection> {
        let topology = self.topology();
        let node = topology.node_for(topology.slot(key.as_ref())).await?;
        Ok(node.server().dedicated().await?.connection)
    }
}

impl Connection {
    /// The slot of the command's likely key. A wrong guess costs one redirect.
    fn slot_for(&self, command: &Cmd) -> Result<u16> {
        let arguments = arguments(command);
        let name = arguments.clone().next().unwrap_or_default();
        let is = |text: &[u8], word: &str| text.eq_ignore_ascii_case(word.as_bytes());
        let is_any = |names: &[&str]| names.iter().any(|word| is(name, word));
        let blocks = is_any(&["XREAD", "XREADGROUP"])
            && arguments
                .clone()
                .take_while(|argument| !is(argument, "STREAMS"))
                .any(|argument| is(argument, "BLOCK"));
        if name.is_empty() {
            return Err(Error::invalid_input("the command is empty"));
        }
        let mutes = is(name, "CLIENT") && arguments.clone().any(|word| is(word, "REPLY"));
        if blocks || mutes || is_any(NEED_OWN_CONNECTION) {
            return Err(Error::invalid_input(format!(
                "{} cannot run on a shared connection; use `Redis::dedicated_connection`",
                String::from_utf8_lossy(name)
            )));
        }
        Ok(self.0.topology().slot(key_of(command).unwrap_or_default()))
    }

    fn dispatch(&self, slot: u16, command: &Cmd) -> Dispatch<'_> {
        Dispatch {
            topology: self.0.topology(),
            slot,
            script: None,
            lane: Lane::shared(size_of(command)),
        }
    }

    async fn run(&self, command: &Cmd) -> Result<Value> {
        let topology = self.0.topology();
        let dispatch = self.dispatch(self.slot_for(command)?, command);
        let loads_script = (command.args_iter().take(2))
            .eq([Arg::Simple(&b"SCRIPT"[..]), Arg::Simple(&b"LOAD"[..])]);
        if loads_script && topology.is_cluster {
            // `redis::Script` loads without a key, and then expects every master to know it.
            let masters = topology.masters();
            let loading = masters
                .iter()
                .map(|master| master.send(command.clone(), size_of(command)));
            return join(join_all(loading), dispatch.send(command.clone()))
                .await
                .1;
        }
        dispatch.send(command.clone()).await
    }

    async fn run_all(&self, pipeline: &Pipeline) -> Result<Vec<Value>> {
        let topology = self.0.topology();
        let slots = pipeline.cmd_iter().map(|command| self.slot_for(command));
        let slots: Vec<u16> = slots.collect::<Result<_>>()?;
        let Some(&slot) = slots.first() else {
            return Ok(Vec::new());
        };
        let deadline = Instant::now() + self.0.timeout();
        let node = topology.node_for(slot).await?;
        let mut replies = match pipeline.cmd_iter().map(size_of).sum() {
            size if size > LARGE => {
                node.bulk()
                    .exchange(&Arc::new(pipeline.clone()), size)
                    .await
            }
            _ => node.server().exchange(pipeline, deadline).await,
        }?;
        for (reply, command) in replies.iter_mut().zip(pipeline.cmd_iter()) {
            let Value::ServerError(refusal) = reply else {
                continue;
            };
            if pipeline.is_transaction() {
                topology.refresh.notify_one();
                return Err(match refusal.code() {
                    "MOVED" | "ASK" if topology.is_cluster => {
                        Error::new(ErrorKind::Unavailable, "the transaction's slot is moving")
                    }
                    _ => failure::refused_to_application(refusal.clone()),
                });
            }
            if matches!(refusal.code(), "MOVED" | "ASK") {
                let mut dispatch = self.dispatch(slot, command);
                let (node, command) = (node.clone(), command.clone());
                let redirected = dispatch.after_refusal(node, command, refusal.clone());
                *reply = redirected.await?;
            }
        }
        Ok(replies)
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move { self.run(command).await.map_err(to_redis_error) })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        _offset: usize,
        _count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move { self.run_all(pipeline).await.map_err(to_redis_error) })
    }

    fn get_db(&self) -> i64 {
        self.0.database()
    }
}

fn to_redis_error(error: Error) -> RedisError {
    let kind = match error.kind() {
        ErrorKind::TimedOut => io::ErrorKind::TimedOut,
        ErrorKind::Unavailable => io::ErrorKind::NotConnected,
        _ => return (redis::ErrorKind::Client, "redis-layers", error.to_string()).into(),
    };
    io::Error::new(kind, error).into()
}

impl From<RedisError> for Error {
    fn from(cause: RedisError) -> Self {
        use redis::ErrorKind::{Parse, UnexpectedReturnType};

        if let Some(own) = own_error(&cause) {
            return own.clone();
        }
        if let Some([(_, refusal), ..]) = cause.clone().into_server_errors().as_deref() {
            // The other commands of a pipeline have run.
            let is_alone = cause.source().is_some_and(|it| it.is::<ServerError>());
            let error = failure::refused_to_application(refusal.clone());
            let may_have_run = error.may_have_run() || !is_alone;
            return error.with_may_have_run(may_have_run);
        }
        let kind = match cause.kind() {
            // Their text repeats the reply.
            Parse | UnexpectedReturnType => {
                let message = "Redis's reply does not have the type that was asked for";
                return Self::new(ErrorKind::Codec, message).with_may_have_run(true);
            }
            _ if cause.is_timeout() => ErrorKind::TimedOut,
            _ if cause.is_io_error() => ErrorKind::Unavailable,
            _ => ErrorKind::Config,
        };
        let error = Self::caused_by(kind, "a command to Redis failed", cause);
        error.with_may_have_run(kind != ErrorKind::Config)
    }
}

/// What [`to_redis_error`] wrapped.
fn own_error(cause: &RedisError) -> Option<&Error> {
    let source: &Arc<dyn std::error::Error + Send + Sync> = cause.source()?.downcast_ref()?;
    source
        .downcast_ref::<io::Error>()?
        .get_ref()?
        .downcast_ref()
}
