//! Settings for a [`Redis`] handle, and the three ways to make one.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bb8_redis::RedisConnectionManager;
use futures_util::future::select_ok;
use redis::ConnectionInfo;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::connector::{Connector, Settings};
use super::endpoint::Endpoint;
use super::handle::Redis;
use super::health::{inspect, warn_of_eviction};
use super::topology::Topology;
use super::{cluster, sentinel};
use crate::error::{Error, Result};

const MAX_PREFIX_BYTES: usize = 64;
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_POOL_SIZE: u32 = 256;

/// Settings for a [`Redis`] handle.
///
/// ```no_run
/// # async fn run() -> redis_layers::Result<()> {
/// let redis = redis_layers::Redis::builder()
///     .prefix("shop")
///     .timeout(std::time::Duration::from_millis(100))
///     .connect("redis+cluster://redis-1:6379,redis-2:6379")
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct RedisBuilder {
    prefix: String,
    settings: Settings,
    subscriber_url: Option<String>,
    #[cfg(feature = "tls")]
    certificates: super::tls::Certificates,
}

impl Default for RedisBuilder {
    fn default() -> Self {
        Self {
            prefix: "rl".to_owned(),
            settings: Settings {
                timeout: Duration::from_millis(500),
                pool_size: 1,
            },
            subscriber_url: None,
            #[cfg(feature = "tls")]
            certificates: super::tls::Certificates::default(),
        }
    }
}

impl RedisBuilder {
    /// Starts every key and channel with `prefix` and a colon. The default is `rl`.
    ///
    /// It is 1 to 64 ASCII letters, digits and `-_.:/@`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// The deadline of one operation, connecting and redirects included. The default is 500 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How many connections to each server operations share, from 1 (the default) to 256.
    ///
    /// Each carries many operations at once. More help when large values hold up small ones.
    pub fn pool_size(mut self, connections: u32) -> Self {
        self.settings.pool_size = connections;
        self
    }

    /// The URL of the server behind the pool given to [`with_pool`](Self::with_pool), whose
    /// connections cannot receive pushed messages.
    ///
    /// Without it such a handle cannot subscribe, its lock waiters poll, and its caches keep no
    /// local tier.
    pub fn subscriber_url(mut self, url: impl Into<String>) -> Self {
        self.subscriber_url = Some(url.into());
        self
    }

    /// Trusts the certificate authorities in `pem` instead of the system's.
    #[cfg(feature = "tls")]
    pub fn root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.root = Some(pem.into());
        self
    }

    /// Presents this certificate chain and key, both PEM, to servers that ask for one.
    #[cfg(feature = "tls")]
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.certificates.client = Some(redis::ClientTlsConfig {
            client_cert: chain.into(),
            client_key: key.into(),
        });
        self
    }

    /// Connects, and fails with the cause if the URL, the port or the password is wrong.
    ///
    /// | Servers | URL |
    /// |---|---|
    /// | One | `redis://[user:password@]host[:port][/database]` |
    /// | Unix socket | `unix:///path[?db=N&user=U&pass=P]` |
    /// | Cluster | `redis+cluster://[user:password@]host:port[,host:port...]` |
    /// | Sentinel | `redis+sentinel://[user:password@]host:port[,...]/master[/database][?sentinel_username=U&sentinel_password=P]` |
    ///
    /// For TLS, enable the `tls` feature and write `rediss` for `redis`.
    pub async fn connect(self, url: impl AsRef<str>) -> Result<Redis> {
        let redis = self.connect_lazy(url)?;
        let topology = redis.topology();
        topology.discovered().await?;
        // One master is enough: a dead shard must not keep the application from starting.
        let masters = topology.masters();
        let connecting = masters.iter().map(|master| {
            let server = master.server();
            Box::pin(async move { server.connect().await.map(|()| server) })
        });
        let (server, _) = select_ok(connecting).await?;
        if !topology.is_cluster && inspect(server, server.deadline()).await?.is_cluster {
            return Err(Error::config(
                "this Redis is a Cluster; connect with a redis+cluster:// URL",
            ));
        }
        Ok(redis)
    }

    /// Checks the URL and connects in the background, so that the application can start while
    /// Redis is down.
    pub fn connect_lazy(self, url: impl AsRef<str>) -> Result<Redis> {
        let runtime = self.validate()?;
        let settings = self.settings;
        let (topology, database, follower) = match Endpoint::parse(url.as_ref())? {
            Endpoint::Single(server) => {
                let database = server.redis_settings().db();
                let connector = Connector::new(self.secure(server)?, settings);
                (Arc::new(Topology::single(connector)), database, None)
            }
            Endpoint::Cluster(seeds) => {
                let seeds = self.secure_all(seeds)?;
                let topology = Arc::new(Topology::new(seeds.first().cloned(), settings, true));
                let follower = runtime.spawn(cluster::follow(Arc::clone(&topology), seeds));
                (topology, 0, Some(follower))
            }
            Endpoint::Sentinel {
                sentinels,
                service,
                master,
            } => {
                let sentinels = self.secure_all(sentinels)?;
                let database = master.db();
                let template = sentinels.first().cloned();
                let template = template.map(|sentinel| sentinel.set_redis_settings(master));
                let topology = Arc::new(Topology::new(template, settings, false));
                let following = sentinel::follow(Arc::clone(&topology), sentinels, service);
                (topology, database, Some(runtime.spawn(following)))
            }
        };
        self.finish(topology, database, runtime, follower)
    }

    /// Uses a pool that the application already has.
    ///
    /// The handle opens [`pool_size`](Self::pool_size) connections through the pool, with its
    /// customizer and beside its `max_size`, and shares them between operations. So requests
    /// neither wait for a checkout nor pay for its PING, and the application's own checkouts stay
    /// exclusive. To subscribe, it also needs [`subscriber_url`](Self::subscriber_url).
    pub fn with_pool(self, pool: bb8::Pool<RedisConnectionManager>) -> Result<Redis> {
        let runtime = self.validate()?;
        let subscriber = match self.subscriber_url.as_deref().map(Endpoint::parse) {
            None => None,
            Some(Ok(Endpoint::Single(server))) => Some(self.secure(server)?),
            Some(Ok(_)) => return Err(Error::config("`subscriber_url` must name one server")),
            Some(Err(error)) => return Err(error),
        };
        let database = subscriber.as_ref().map_or(0, |at| at.redis_settings().db());
        let topology = Topology::single(Connector::through(pool, subscriber, self.settings));
        self.finish(Arc::new(topology), database, runtime, None)
    }

    fn finish(
        self,
        topology: Arc<Topology>,
        database: i64,
        runtime: Handle,
        follower: Option<tokio::task::JoinHandle<()>>,
    ) -> Result<Redis> {
        let check = runtime.spawn(warn_of_eviction(Arc::clone(&topology)));
        let tasks = follower.into_iter().chain([check]);
        let tasks = tasks.map(AbortOnDropHandle::new).collect();
        Redis::new(topology, self.prefix, database, runtime, tasks)
    }

    fn validate(&self) -> Result<Handle> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/@".contains(&byte);
        if !(1..=MAX_PREFIX_BYTES).contains(&self.prefix.len())
            || !self.prefix.bytes().all(is_allowed)
        {
            return Err(Error::config(
                "the key prefix must be 1 to 64 ASCII letters, digits and -_.:/@",
            ));
        }
        if self.settings.timeout.is_zero() || self.settings.timeout > MAX_TIMEOUT {
            return Err(Error::config(
                "the timeout must be above zero and at most an hour",
            ));
        }
        if !(1..=MAX_POOL_SIZE).contains(&self.settings.pool_size) {
            return Err(Error::config("the pool size must be from 1 to 256"));
        }
        Handle::try_current()
            .map_err(|_| Error::config("a Redis handle must be made inside a Tokio runtime"))
    }

    fn secure(&self, server: ConnectionInfo) -> Result<ConnectionInfo> {
        #[cfg(feature = "tls")]
        let server = self.certificates.apply(server)?;
        Ok(server)
    }

    fn secure_all(&self, servers: Vec<ConnectionInfo>) -> Result<Vec<ConnectionInfo>> {
        servers.into_iter().map(|at| self.secure(at)).collect()
    }
}

impl fmt::Debug for RedisBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisBuilder")
            .field("prefix", &self.prefix)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
