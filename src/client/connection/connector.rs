//! Opens connections to one server.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bb8_redis::RedisConnectionManager;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::aio::{AsyncPushSender, ConnectionLike, MultiplexedConnection};
use redis::{RedisError, RedisResult};

use super::address::Address;
use super::handshake::{Pushes, Target};
use crate::client::failure;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{Home, timeout};

/// A handshake takes several round trips, so it gets longer than a short operation deadline.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The redis crate can raise a connection's own timeout, but not remove it. Ours comes first.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// The builder's choices that every server's connections follow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    pub(crate) timeout: Duration,
    pub(crate) pool_size: u32,
    /// `None` leaves it to a probe.
    pub(crate) is_sharded: Option<bool>,
    pub(crate) accepts_eviction: bool,
}

#[derive(Clone)]
enum Source {
    Url(Target),
    Pool {
        pool: bb8::Pool<RedisConnectionManager>,
        /// bb8-redis hides its URL, and its connections drop pushed messages.
        subscriber: Option<Target>,
        /// Known from the first connection on.
        database: Arc<OnceLock<i64>>,
    },
}

#[derive(Clone)]
pub(crate) struct Connector {
    source: Source,
    /// The server's address, for errors and metrics.
    pub(crate) label: Arc<str>,
    pub(crate) config: Config,
    pub(crate) home: Home,
}

impl Connector {
    pub(crate) fn new(target: Target, config: Config, home: &Home) -> Self {
        Self {
            label: target.server.addr().to_string().into(),
            source: Source::Url(target),
            config,
            home: home.clone(),
        }
    }

    pub(crate) fn through(
        pool: bb8::Pool<RedisConnectionManager>,
        subscriber: Option<Target>,
        config: Config,
        home: &Home,
    ) -> Self {
        Self {
            source: Source::Pool {
                pool,
                subscriber,
                database: Arc::default(),
            },
            label: "the application's pool".into(),
            config,
            home: home.clone(),
        }
    }

    pub(crate) fn address(&self) -> Option<Address> {
        match &self.source {
            Source::Url(target) => Address::of(&target.server),
            Source::Pool { .. } => None,
        }
    }

    pub(crate) fn database(&self) -> Option<i64> {
        match &self.source {
            Source::Url(target) => Some(target.server.redis_settings().db()),
            Source::Pool { database, .. } => database.get().copied(),
        }
    }

    pub(crate) fn can_subscribe(&self) -> bool {
        !matches!(
            self.source,
            Source::Pool {
                subscriber: None,
                ..
            }
        )
    }

    pub(crate) fn connect_timeout(&self) -> Duration {
        self.config.timeout.max(MIN_CONNECT_TIMEOUT)
    }

    pub(crate) fn connect(&self) -> BoxFuture<'_, Result<MultiplexedConnection>> {
        self.home.within(|| self.connect_here()).boxed()
    }

    async fn connect_here(&self) -> Result<MultiplexedConnection> {
        match &self.source {
            Source::Url(target) => self.open(target, None).await,
            // A connection that the pool also lends out could be blocked by its borrower.
            Source::Pool { pool, database, .. } => {
                let opening = verified(async {
                    let mut connection = pool.dedicated_connection().await?;
                    connection.set_response_timeout(NO_TIMEOUT);
                    database.get_or_init(|| connection.get_db());
                    Ok(connection)
                });
                let opened = self.in_time(opening).await?;
                opened.map_err(|cause| failure::cannot_connect(&self.label, cause))
            }
        }
    }

    /// A RESP3 connection that hands pushed messages to `pushes`.
    pub(crate) async fn connect_subscriber(
        &self,
        pushes: impl AsyncPushSender,
    ) -> Result<MultiplexedConnection> {
        let (Source::Url(target)
        | Source::Pool {
            subscriber: Some(target),
            ..
        }) = &self.source
        else {
            return Err(Error::config(
                "a bb8 pool cannot open subscriptions: also pass the server's URL to `RedisBuilder::subscriber_url`",
            ));
        };
        let pushes = Arc::new(pushes) as _;
        self.home.within(|| self.open(target, Some(&pushes))).await
    }

    /// Waits for a reply on a connection that no `Node` watches over. It only asks, so a failure
    /// has changed nothing.
    pub(crate) async fn answer<T>(&self, reply: impl Future<Output = RedisResult<T>>) -> Result<T> {
        let reply = self.in_time(reply).await?;
        reply.map_err(|cause| failure::cannot_connect(&self.label, cause))
    }

    /// Boxed, to keep the handshake's many futures out of the type of every caller's.
    fn open<'a>(
        &'a self,
        target: &'a Target,
        pushes: Pushes<'a>,
    ) -> BoxFuture<'a, Result<MultiplexedConnection>> {
        async move {
            let attempt = async || self.in_time(verified(target.open(pushes))).await;
            let credentials = target.access.credentials.as_ref();
            let version = match credentials {
                Some(credentials) => self.provided(credentials.ready()).await?,
                None => 0,
            };
            let mut opened = attempt().await?;
            if let Some(credentials) = credentials
                && opened.as_ref().is_err_and(failure::is_denied)
            {
                self.provided(credentials.replace(version)).await?;
                opened = attempt().await?;
            }
            // A proxy that lacks RESP3 hangs up on HELLO. A server that was restarting would not
            // serve RESP2 in between two such attempts.
            if pushes.is_some()
                && opened.as_ref().is_err_and(failure::is_hang_up)
                && self.in_time(verified(target.open(None))).await?.is_ok()
            {
                opened = attempt().await?;
                if opened.as_ref().is_err_and(failure::is_hang_up) {
                    return Err(Error::config(format!(
                        "Redis at {} hangs up on HELLO, and subscriptions need RESP3",
                        self.label
                    )));
                }
            }
            opened.map_err(|cause| self.cannot_connect(cause, target))
        }
        .boxed()
    }

    fn cannot_connect(&self, cause: RedisError, target: &Target) -> Error {
        let is_denied = failure::is_denied(&cause);
        let mut error = failure::cannot_connect(&self.label, cause);
        let provided = target.access.credentials.as_ref();
        let is_padded = |password: &str| password.trim() != password;
        let has_padding = match provided {
            Some(credentials) => credentials.password_is(is_padded),
            None => target
                .server
                .redis_settings()
                .password()
                .is_some_and(is_padded),
        };
        if is_denied && has_padding {
            let message = "the password begins or ends with a space or a line break";
            error = Error::caused_by(error.kind(), message, error);
        }
        if !is_denied || provided.is_none() {
            return error;
        }
        // The provider's next answer may be right.
        let message = "the credentials from the provider were refused";
        Error::caused_by(ErrorKind::Unavailable, message, error)
    }

    async fn provided<T>(&self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = timeout(self.connect_timeout(), answer).await;
        answer.unwrap_or_else(|_| {
            let message = "cannot connect to Redis: the credentials provider has not answered yet";
            Err(Error::new(ErrorKind::Unavailable, message))
        })
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let limit = self.connect_timeout();
        timeout(limit, work).await.map_err(|_| {
            Error::new(
                ErrorKind::Unavailable,
                format!(
                    "cannot connect to Redis at {}: no answer within {limit:?} (check the address, and whether it needs rediss://)",
                    self.label
                ),
            )
        })
    }
}

/// The PING finds a missing password, and a server that is still loading.
async fn verified(
    opening: impl Future<Output = RedisResult<MultiplexedConnection>>,
) -> RedisResult<MultiplexedConnection> {
    let mut connection = opening.await?;
    redis::cmd("PING").exec_async(&mut connection).await?;
    Ok(connection)
}
