//! Opens connections to one server.

use std::sync::Arc;
use std::time::Duration;

use bb8_redis::RedisConnectionManager;
use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Client, ConnectionInfo, ProtocolVersion, RedisResult};

use super::endpoint::Address;
use super::failure;
use crate::error::{Error, ErrorKind, Result};

/// A handshake takes several round trips, so it gets longer than a short operation deadline.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The redis crate can raise a connection's own timeout, but not remove it. Ours comes first.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// The builder's choices that every server's connections follow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) timeout: Duration,
    pub(super) pool_size: u32,
}

#[derive(Clone)]
enum Source {
    Url(ConnectionInfo),
    Pool {
        pool: bb8::Pool<RedisConnectionManager>,
        /// bb8-redis hides its URL, and its connections drop pushed messages.
        subscriber: Option<ConnectionInfo>,
    },
}

#[derive(Clone)]
pub(super) struct Connector {
    source: Source,
    /// The server's address, for errors and metrics.
    pub(super) label: Arc<str>,
    pub(super) settings: Settings,
}

impl Connector {
    pub(super) fn new(server: ConnectionInfo, settings: Settings) -> Self {
        Self {
            label: server.addr().to_string().into(),
            source: Source::Url(server),
            settings,
        }
    }

    pub(super) fn through(
        pool: bb8::Pool<RedisConnectionManager>,
        subscriber: Option<ConnectionInfo>,
        settings: Settings,
    ) -> Self {
        Self {
            source: Source::Pool { pool, subscriber },
            label: "the application's pool".into(),
            settings,
        }
    }

    pub(super) fn address(&self) -> Option<Address> {
        match &self.source {
            Source::Url(server) => Address::of(server),
            Source::Pool { .. } => None,
        }
    }

    pub(super) fn connect_timeout(&self) -> Duration {
        self.settings.timeout.max(MIN_CONNECT_TIMEOUT)
    }

    pub(super) async fn connect(&self) -> Result<MultiplexedConnection> {
        self.verified(async {
            match &self.source {
                Source::Url(server) => {
                    open(server, ProtocolVersion::RESP2, AsyncConnectionConfig::new()).await
                }
                // A connection that the pool also lends out could be blocked by its borrower.
                Source::Pool { pool, .. } => {
                    let mut connection = pool.dedicated_connection().await?;
                    connection.set_response_timeout(NO_TIMEOUT);
                    Ok(connection)
                }
            }
        })
        .await
    }

    /// A RESP3 connection that hands pushed messages to `pushes`.
    pub(super) async fn connect_subscriber(
        &self,
        pushes: impl AsyncPushSender,
    ) -> Result<MultiplexedConnection> {
        let (Source::Url(server)
        | Source::Pool {
            subscriber: Some(server),
            ..
        }) = &self.source
        else {
            return Err(Error::config(
                "a bb8 pool cannot open subscriptions: also pass the server's URL to `RedisBuilder::subscriber_url`",
            ));
        };
        let config = AsyncConnectionConfig::new().set_push_sender(pushes);
        self.verified(open(server, ProtocolVersion::RESP3, config))
            .await
    }

    /// The PING finds a missing password, and a server that is still loading.
    async fn verified(
        &self,
        opening: impl Future<Output = RedisResult<MultiplexedConnection>>,
    ) -> Result<MultiplexedConnection> {
        let limit = self.connect_timeout();
        let verified = tokio::time::timeout(limit, async {
            let mut connection = opening.await?;
            redis::cmd("PING").exec_async(&mut connection).await?;
            Ok(connection)
        });
        match verified.await {
            Ok(result) => result.map_err(|cause| failure::cannot_connect(&self.label, cause)),
            Err(_) => Err(Error::new(
                ErrorKind::Unavailable,
                format!(
                    "cannot connect to Redis at {}: no answer within {limit:?} (check the address, and whether it needs rediss://)",
                    self.label
                ),
            )),
        }
    }
}

async fn open(
    server: &ConnectionInfo,
    protocol: ProtocolVersion,
    config: AsyncConnectionConfig,
) -> RedisResult<MultiplexedConnection> {
    let server = server
        .clone()
        .set_tcp_settings(server.tcp_settings().clone().set_nodelay(true))
        .set_redis_settings(server.redis_settings().clone().set_protocol(protocol));
    let config = config
        .set_connection_timeout(None)
        .set_response_timeout(None);
    Client::open(server)?
        .get_multiplexed_async_connection_with_config(&config)
        .await
}
