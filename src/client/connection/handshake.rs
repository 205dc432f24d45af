//! Opens one connection: the socket, TLS and the login.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::io::AsyncDNSResolver;
use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ProtocolVersion, RedisFuture,
    RedisResult, Value,
};

use super::address::Address;
use super::address::ServerNames;
use crate::client::config::credentials::CredentialsCache;
use crate::client::failure;

/// Well below the few minutes after which load balancers and NAT gateways forget a connection.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);

/// What the servers of a topology have in common, beyond what a URL of the redis crate can hold.
#[derive(Default)]
pub(crate) struct Access {
    pub(crate) credentials: Option<CredentialsCache>,
    pub(crate) server_names: ServerNames,
    pub(crate) client_name: String,
    /// Set once a server has refused the name for good, or hung up on it, as twemproxy does.
    pub(crate) goes_unnamed: AtomicBool,
}

/// One server, and all that is needed to be let in.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) server: ConnectionInfo,
    pub(crate) access: Arc<Access>,
    /// The name on its certificate last time, which spares later connections the failed attempts.
    verified_name: Arc<Mutex<Option<String>>>,
}

/// Makes a connection speak RESP3, and receives what the server pushes.
pub(crate) type Pushes<'a> = Option<&'a Arc<dyn AsyncPushSender>>;

impl Target {
    pub(crate) fn new(server: ConnectionInfo, access: &Arc<Access>) -> Self {
        Self {
            server,
            access: Arc::clone(access),
            verified_name: Arc::default(),
        }
    }

    /// Another server with the same credentials and transport.
    pub(crate) fn at(&self, address: &Address) -> Self {
        Self::new(address.like(&self.server), &self.access)
    }

    pub(crate) async fn open(&self, pushes: Pushes<'_>) -> RedisResult<MultiplexedConnection> {
        let mut connection = self.open_verified(pushes).await?;
        let access = &self.access;
        if access.goes_unnamed.load(Relaxed) {
            return Ok(connection);
        }
        // A name is a convenience, and no reason to go without Redis.
        let mut naming = redis::cmd("CLIENT");
        naming.arg("SETNAME").arg(&access.client_name);
        match connection.send_packed_command(&naming).await {
            Ok(Value::ServerError(cause)) if matches!(cause.code(), "ERR" | "NOPERM") => {
                tracing::info!(%cause, "Redis refuses to name connections");
            }
            Ok(_) => return Ok(connection),
            Err(_) => {
                connection = self.open_verified(pushes).await?;
                // A server that has just gone away proves nothing.
                redis::cmd("PING").exec_async(&mut connection).await?;
            }
        }
        access.goes_unnamed.store(true, Relaxed);
        Ok(connection)
    }

    /// The redis crate verifies one name, the host's. So each name in turn poses as the host.
    async fn open_verified(&self, pushes: Pushes<'_>) -> RedisResult<MultiplexedConnection> {
        let (ConnectionAddr::TcpTls { .. }, Some(address)) =
            (self.server.addr(), Address::of(&self.server))
        else {
            return self.log_in(&self.server, self.config(), pushes).await;
        };
        let mut names = self.access.server_names.of(&address);
        let verified = self.verified_name.lock().clone();
        names.sort_by_key(|name| Some(name) != verified.as_ref());
        let mut names = names.into_iter().peekable();
        loop {
            let named = Address {
                host: names.next().unwrap_or_default(),
                port: address.port,
            };
            let config = self.config().set_dns_resolver(address.clone());
            match self.log_in(&named.like(&self.server), config, pushes).await {
                Err(cause) if failure::is_wrong_name(&cause) && names.peek().is_some() => {}
                Err(cause) => return Err(cause),
                Ok(connection) => {
                    *self.verified_name.lock() = Some(named.host);
                    return Ok(connection);
                }
            }
        }
    }

    fn config(&self) -> AsyncConnectionConfig {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        match self.access.credentials.clone() {
            Some(credentials) => config.set_credentials_provider(credentials),
            None => config,
        }
    }

    async fn log_in(
        &self,
        server: &ConnectionInfo,
        config: AsyncConnectionConfig,
        pushes: Pushes<'_>,
    ) -> RedisResult<MultiplexedConnection> {
        let (protocol, config) = match pushes.cloned() {
            Some(pushes) => (ProtocolVersion::RESP3, config.set_push_sender(pushes)),
            None => (ProtocolVersion::RESP2, config),
        };
        let settings = server.redis_settings().clone().set_protocol(protocol);
        // twemproxy hangs up on CLIENT SETINFO.
        let server = (server.clone())
            .set_redis_settings(settings.set_skip_set_lib_name())
            .set_tcp_settings(tcp_settings());
        Client::open(server)?
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }
}

fn tcp_settings() -> TcpSettings {
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_IDLE);
    #[cfg(any(target_os = "linux", target_os = "macos", target_os = "windows"))]
    let keepalive = keepalive.with_interval(KEEPALIVE_IDLE / 3);
    TcpSettings::default()
        .set_nodelay(true)
        .set_keepalive(keepalive)
}

/// Resolves to this address, whichever name is being verified.
impl AsyncDNSResolver for Address {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _name: &'b str,
        _port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move {
            let found = tokio::net::lookup_host((self.host.as_str(), self.port)).await?;
            Ok(Box::new(found) as Box<dyn Iterator<Item = SocketAddr> + Send>)
        })
    }
}
