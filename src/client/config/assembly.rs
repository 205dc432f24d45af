//! Makes a handle, with its topology and background tasks, from a builder and a URL or pool.

use std::sync::Arc;
use std::time::Duration;

use bb8_redis::RedisConnectionManager;
use redis::ConnectionInfo;

use super::builder::RedisBuilder;
use super::credentials::{CredentialsCache, Provider};
use super::url::Endpoint;
use super::url_options::UrlOptions;
use crate::client::connection::address::Address;
use crate::client::connection::address::ServerNames;
use crate::client::connection::connector::Connector;
use crate::client::connection::handshake::{Access, Target};
use crate::client::handle::Redis;
use crate::client::topology::cluster;
use crate::client::topology::routes::Topology;
use crate::client::topology::sentinel;
use crate::client::topology::sentinel_poll::Sentinel;
use crate::error::{Error, Result};
use crate::runtime::{Home, OwnedTask, sleep};

const INSPECTION_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Assembly {
    builder: RedisBuilder,
    home: Home,
    options: UrlOptions,
    credentials: Vec<CredentialsCache>,
    tasks: Vec<OwnedTask<()>>,
}

impl Assembly {
    pub(crate) fn new(builder: RedisBuilder) -> Result<Self> {
        builder.validate()?;
        Ok(Self {
            home: Home::here()?,
            builder,
            options: UrlOptions::default(),
            credentials: Vec::new(),
            tasks: Vec::new(),
        })
    }

    /// Also gives the credentials without which the handle cannot connect.
    pub(crate) fn over_url(mut self, url: &str) -> Result<(Redis, Vec<CredentialsCache>)> {
        let (config, home) = (self.builder.config, self.home.clone());
        let connector = |target| Connector::new(target, config, &home);
        let topology = match self.read(url)? {
            Endpoint::Single(server) => {
                let access = self.access(&[]);
                Arc::new(Topology::single(connector(self.target(server, &access)?)))
            }
            Endpoint::Cluster(seeds) => {
                let access = self.access(&seeds);
                let seeds = self.targets(seeds, &access)?;
                let topology = Arc::new(Topology::new(seeds.first().cloned(), config, &home, true));
                let seeds = seeds.into_iter().map(connector);
                self.follow(cluster::follow(Arc::clone(&topology), seeds.collect()));
                topology
            }
            Endpoint::Sentinel {
                sentinels,
                service,
                master,
            } => {
                let (access, sentinel_access) =
                    (self.access(&sentinels), self.sentinel_access(&sentinels));
                let sentinels = self.targets(sentinels, &sentinel_access)?;
                let template = sentinels.first().map(|sentinel| {
                    Target::new(sentinel.server.clone().set_redis_settings(master), &access)
                });
                let topology = Arc::new(Topology::new(template, config, &home, false));
                let sentinels = (sentinels.into_iter())
                    .map(|sentinel| Sentinel::new(connector(sentinel), &service));
                self.follow(sentinel::follow(Arc::clone(&topology), sentinels.collect()));
                topology
            }
        };
        let credentials = std::mem::take(&mut self.credentials);
        Ok((self.finish(topology)?, credentials))
    }

    pub(crate) fn over_pool(mut self, pool: bb8::Pool<RedisConnectionManager>) -> Result<Redis> {
        if self.builder.credentials.is_some() || self.builder.sentinel_credentials.is_some() {
            return Err(Error::config(
                "the application's pool logs in by itself, so a credentials provider needs `connect`",
            ));
        }
        let url = self.builder.subscriber_url.take();
        let subscriber = match url.map(|url| self.read(&url)).transpose()? {
            None => None,
            Some(Endpoint::Single(server)) => {
                let access = self.access(&[]);
                Some(self.target(server, &access)?)
            }
            Some(_) => return Err(Error::config("`subscriber_url` must name one server")),
        };
        let connector = Connector::through(pool, subscriber, self.builder.config, &self.home);
        self.finish(Arc::new(Topology::single(connector)))
    }

    fn finish(mut self, topology: Arc<Topology>) -> Result<Redis> {
        self.spawn(inspect_first_master(Arc::clone(&topology)));
        let (mut prefix, database) = (self.builder.prefix, self.options.database.unwrap_or(0));
        // Channels know no database, and a Cluster does not keep the order that `origin` needs.
        if topology.is_cluster && database != 0 {
            prefix = format!("{prefix}:db{database}");
        }
        Redis::new(topology, prefix, database, self.tasks)
    }

    /// Reads the URL, and checks it against the builder's settings.
    fn read(&mut self, url: &str) -> Result<Endpoint> {
        let (endpoint, options) = Endpoint::parse(url)?;
        let builder = &mut self.builder;
        let has_login = options.username.is_some() || options.password.is_some();
        let has_sentinel_login =
            options.sentinel_username.is_some() || options.sentinel_password.is_some();
        if builder.credentials.is_some() && has_login
            || builder.sentinel_credentials.is_some() && has_sentinel_login
        {
            return Err(Error::config(
                "a credentials provider was given, so leave the user name and password out of the URL",
            ));
        }
        if builder.sentinel_credentials.is_some() && !matches!(endpoint, Endpoint::Sentinel { .. })
        {
            return Err(Error::config(
                "`sentinel_credentials` needs a redis+sentinel:// URL",
            ));
        }
        let files = [
            &options.root_certificate,
            &options.client_certificate,
            &options.client_key,
        ];
        if options.tls != Some(true) && files.iter().any(|file| file.is_some()) {
            return Err(Error::config(
                "the Redis URL names certificates, but is not encrypted: use rediss://",
            ));
        }
        #[cfg(feature = "tls")]
        builder.certificates.load(&options)?;
        self.options = options;
        Ok(endpoint)
    }

    fn access(&mut self, seeds: &[ConnectionInfo]) -> Arc<Access> {
        let names = ServerNames::new(self.server_name(), hosts(seeds).collect());
        self.access_with(self.builder.credentials.clone(), names)
    }

    /// Sentinels often have other certificates than the servers that they watch.
    fn sentinel_access(&mut self, sentinels: &[ConnectionInfo]) -> Arc<Access> {
        let names = self.server_name().into_iter().chain(hosts(sentinels));
        let names = ServerNames::new(None, names.collect());
        self.access_with(self.builder.sentinel_credentials.clone(), names)
    }

    fn access_with(
        &mut self,
        provider: Option<Arc<Provider>>,
        server_names: ServerNames,
    ) -> Arc<Access> {
        let credentials = provider.map(|provider| {
            let cache = CredentialsCache::default();
            self.spawn(cache.clone().keep_fresh(provider));
            self.credentials.push(cache.clone());
            cache
        });
        Arc::new(Access {
            credentials,
            server_names,
            client_name: (self.options.client_name.clone())
                .unwrap_or_else(|| format!("redis-layers:{}", self.builder.prefix)),
            ..Access::default()
        })
    }

    fn server_name(&self) -> Option<String> {
        #[cfg(feature = "tls")]
        return self.builder.certificates.server_name.clone();
        #[cfg(not(feature = "tls"))]
        None
    }

    fn target(&self, server: ConnectionInfo, access: &Arc<Access>) -> Result<Target> {
        #[cfg(feature = "tls")]
        let server = self.builder.certificates.apply(server)?;
        Ok(Target::new(server, access))
    }

    fn targets(&self, servers: Vec<ConnectionInfo>, access: &Arc<Access>) -> Result<Vec<Target>> {
        servers
            .into_iter()
            .map(|at| self.target(at, access))
            .collect()
    }

    /// A first token can take longer than a connection may, which would fail the first discovery.
    fn follow(&mut self, following: impl Future<Output = ()> + Send + 'static) {
        let credentials = self.credentials.clone();
        self.spawn(async move {
            for credentials in credentials {
                // Discovery reports the provider's failure itself.
                let _ = credentials.ready().await;
            }
            following.await;
        });
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(self.home.spawn(Box::pin(task)).owned());
    }
}

fn hosts(servers: &[ConnectionInfo]) -> impl Iterator<Item = String> {
    servers.iter().filter_map(Address::of).map(|at| at.host)
}

/// Looks once, as soon as a master answers.
async fn inspect_first_master(topology: Arc<Topology>) {
    loop {
        if topology.discovered().await.is_ok()
            && let Some(master) = topology.masters().first()
            && master.server().connect().await.is_ok()
            && (topology.inspector.first_facts(master.server()).await).is_ok()
        {
            return;
        }
        sleep(INSPECTION_INTERVAL).await;
    }
}
