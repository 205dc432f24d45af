//! Reads a URL into a topology and the settings for each of its servers.

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};

use crate::error::{Error, ErrorKind, Result};

const SENTINEL_PORT: u16 = 26379;

/// What a URL names. Each list has at least one server.
pub(super) enum Endpoint {
    Single(ConnectionInfo),
    Cluster(Vec<ConnectionInfo>),
    Sentinel {
        sentinels: Vec<ConnectionInfo>,
        service: String,
        master: RedisConnectionInfo,
    },
}

impl Endpoint {
    /// Errors never repeat the URL, which may hold a password.
    pub(super) fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (transport, topology) = scheme.split_once('+').unwrap_or((&scheme, ""));
        if matches!(transport, "rediss" | "valkeys") && !cfg!(feature = "tls") {
            return Err(Error::config(
                "a rediss:// URL needs the `tls` feature of redis-layers",
            ));
        }
        match (transport, topology) {
            ("redis" | "rediss" | "valkey" | "valkeys" | "unix", "") | (_, "unix") => {
                Ok(Self::Single(server(&format!("{scheme}:{rest}"))?))
            }
            ("redis" | "rediss" | "valkey" | "valkeys", "cluster") => {
                HostList::parse(transport, rest).cluster()
            }
            ("redis" | "rediss" | "valkey" | "valkeys", "sentinel") => {
                HostList::parse(transport, rest).sentinel()
            }
            _ => Err(Error::config(
                "a Redis URL starts with redis://, rediss://, unix://, redis+cluster:// or redis+sentinel://",
            )),
        }
    }
}

/// A URL with several hosts, which URL libraries do not accept.
struct HostList<'a> {
    transport: &'a str,
    credentials: &'a str,
    hosts: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> HostList<'a> {
    fn parse(transport: &'a str, rest: &'a str) -> Self {
        let rest = rest.trim_start_matches('/');
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        Self {
            transport,
            credentials,
            hosts,
            path: path.trim_end_matches('/'),
            query,
        }
    }

    fn server(&self, credentials: &str, host: &str, database: &str) -> Result<ConnectionInfo> {
        server(&format!(
            "{}://{credentials}@{}/{database}",
            self.transport,
            host.trim()
        ))
    }

    fn cluster(&self) -> Result<Endpoint> {
        if !matches!(self.path, "" | "0") || !self.query.is_empty() {
            return Err(Error::config(
                "a Cluster URL ends after its hosts: a Cluster has only database 0",
            ));
        }
        let seeds = self.hosts.split(',');
        let seeds = seeds.map(|host| self.server(self.credentials, host, ""));
        Ok(Endpoint::Cluster(seeds.collect::<Result<_>>()?))
    }

    fn sentinel(&self) -> Result<Endpoint> {
        let (service, database) = self.path.split_once('/').unwrap_or((self.path, ""));
        if service.is_empty() {
            return Err(Error::config(
                "a Sentinel URL names its master after the hosts: redis+sentinel://host:26379/mymaster",
            ));
        }
        let credentials = self.sentinel_credentials()?;
        let sentinels = self.hosts.split(',').map(|host| {
            let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
            if has_port {
                self.server(&credentials, host, "")
            } else {
                self.server(
                    &credentials,
                    &format!("{}:{SENTINEL_PORT}", host.trim()),
                    "",
                )
            }
        });
        let master = self.server(self.credentials, "master", database)?;
        Ok(Endpoint::Sentinel {
            sentinels: sentinels.collect::<Result<_>>()?,
            service: percent_decode_str(service).decode_utf8_lossy().into_owned(),
            master: master.redis_settings().clone(),
        })
    }

    fn sentinel_credentials(&self) -> Result<String> {
        let (mut username, mut password) = ("", "");
        for option in self.query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("sentinel_username", value)) => username = value,
                Some(("sentinel_password", value)) => password = value,
                _ => {
                    return Err(Error::config(
                        "a Sentinel URL takes only the options sentinel_username and sentinel_password",
                    ));
                }
            }
        }
        Ok(format!("{username}:{password}"))
    }
}

fn server(url: &str) -> Result<ConnectionInfo> {
    url.into_connection_info().map_err(|cause| {
        Error::caused_by(
            ErrorKind::Config,
            "the Redis URL is not valid (write special characters in a password as %XX)",
            cause,
        )
    })
}

/// A TCP address, as Cluster and Sentinel report them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub(super) host: String,
    pub(super) port: u16,
}

impl Address {
    /// `None` for a Unix socket.
    pub(super) fn of(server: &ConnectionInfo) -> Option<Self> {
        match server.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Some(Self {
                    host: host.clone(),
                    port: *port,
                })
            }
            _ => None,
        }
    }

    /// This address, with the credentials and transport of `template`.
    pub(super) fn like(&self, template: &ConnectionInfo) -> ConnectionInfo {
        let mut address = template.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            (*host, *port) = (self.host.clone(), self.port);
        }
        template.clone().set_addr(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(servers: &[ConnectionInfo]) -> Vec<(String, u16)> {
        let addresses = servers.iter().filter_map(Address::of);
        addresses.map(|at| (at.host, at.port)).collect()
    }

    #[test]
    fn a_cluster_url_gives_every_seed_the_credentials() {
        let url = " Redis+Cluster://app:p%40ss@one:7000, [::1]:7001,three/ ";
        let Ok(Endpoint::Cluster(seeds)) = Endpoint::parse(url) else {
            panic!("not a cluster");
        };
        let expected = [("one", 7000), ("::1", 7001), ("three", 6379)];
        assert_eq!(addresses(&seeds), expected.map(|(h, p)| (h.to_owned(), p)));
        for seed in seeds {
            assert_eq!(seed.redis_settings().username(), Some("app"));
            assert_eq!(seed.redis_settings().password(), Some("p@ss"));
        }
    }

    #[test]
    fn a_sentinel_url_keeps_the_two_passwords_apart() {
        let url = "redis+sentinel://:data@one,two:5000/main/3?sentinel_password=watch";
        let Ok(Endpoint::Sentinel {
            sentinels,
            service,
            master,
        }) = Endpoint::parse(url)
        else {
            panic!("not a sentinel");
        };
        let expected = [("one", 26379), ("two", 5000)];
        assert_eq!(
            addresses(&sentinels),
            expected.map(|(h, p)| (h.to_owned(), p))
        );
        assert_eq!(sentinels[0].redis_settings().password(), Some("watch"));
        assert_eq!(service, "main");
        assert_eq!((master.password(), master.db()), (Some("data"), 3));
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for url in [
            "",
            "hunter2",
            "http://:hunter2@host",
            "redis://:hunter2@host:port",
            "redis://:hunter2@host/one",
            "redis+cluster://:hunter2@host/2",
            "redis+cluster://:hunter2@",
            "redis+sentinel://:hunter2@host",
            "redis+sentinel://host/main?password=hunter2",
        ] {
            let Err(error) = Endpoint::parse(url) else {
                panic!("{url} was accepted");
            };
            assert_eq!(error.kind(), ErrorKind::Config, "{url}");
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{url}");
        }
    }
}
