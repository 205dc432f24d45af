//! Reads a URL into a topology and the settings for each of its servers.
//!
//! Every part of a URL is obeyed, refused, or logged as having no effect. Errors never repeat the
//! URL, which may hold a password.

use redis::{ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};

use super::url_options::{UrlOptions, database, decode, merge};
use crate::error::{Error, ErrorKind, Result};

const SENTINEL_PORT: u16 = 26379;

/// What a URL names. Each list has at least one server.
pub(crate) enum Endpoint {
    Single(ConnectionInfo),
    Cluster(Vec<ConnectionInfo>),
    Sentinel {
        sentinels: Vec<ConnectionInfo>,
        service: String,
        master: RedisConnectionInfo,
    },
}

impl Endpoint {
    /// The options also hold the user, password and database from the other parts of the URL.
    pub(crate) fn parse(url: &str) -> Result<(Self, UrlOptions)> {
        // As browsers and the redis crate do. A password from a file often brings its line break.
        let url = url.replace(['\t', '\r', '\n'], "");
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (transport, topology) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let read = match (transport, topology) {
            ("unix", "") | ("redis" | "valkey", "unix") => Url::unix,
            ("redis" | "rediss" | "valkey" | "valkeys", "") => Url::single,
            ("redis" | "rediss" | "valkey" | "valkeys", "cluster") => Url::cluster,
            ("redis" | "rediss" | "valkey" | "valkeys", "sentinel") => Url::sentinel,
            _ => {
                return Err(Error::config(
                    "a Redis URL starts with redis://, rediss://, unix://, redis+cluster:// or redis+sentinel://",
                ));
            }
        };
        let mut url = Url::split(&scheme, rest)?;
        let is_tls = matches!(transport, "rediss" | "valkeys");
        merge(&mut url.options.tls, is_tls.then_some(true), "TLS settings")?;
        if url.options.tls == Some(true) && !cfg!(feature = "tls") {
            return Err(Error::config(
                "a rediss:// URL, or one with ssl=true, needs the `tls` feature of redis-layers",
            ));
        }
        if url.options.asks_for_verification && url.options.tls != Some(true) {
            return Err(Error::config(
                "the Redis URL asks for a certificate to be verified, but is not encrypted: use rediss://",
            ));
        }
        let UrlOptions {
            sentinel_username,
            sentinel_password,
            ..
        } = &url.options;
        if topology != "sentinel" && (sentinel_username.is_some() || sentinel_password.is_some()) {
            return Err(Error::config(
                "sentinel_username and sentinel_password belong in a redis+sentinel:// URL",
            ));
        }
        Ok((read(&mut url)?, url.options))
    }
}

/// Split by hand, since URL libraries do not accept several hosts.
struct Url<'a> {
    hosts: &'a str,
    path: &'a str,
    /// The redis crate's `#insecure`, which works only if the application turns on its feature.
    is_insecure: bool,
    options: UrlOptions,
}

impl<'a> Url<'a> {
    fn split(scheme: &str, rest: &'a str) -> Result<Self> {
        // In a Sentinel URL, `#` is part of the master's name.
        let (rest, fragment) = match rest.split_once('#') {
            Some(parts) if !scheme.ends_with("+sentinel") => parts,
            _ => (rest, ""),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let is_unix = scheme.ends_with("unix");
        let (authority, path) = match rest.strip_prefix("//") {
            None if is_unix => ("", rest),
            Some(rest) if is_unix => rest.split_once('/').unwrap_or((rest, "")),
            _ => {
                let rest = rest.trim_start_matches('/');
                rest.split_once('/').unwrap_or((rest, ""))
            }
        };
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let is_insecure = fragment == "insecure" && matches!(scheme, "rediss" | "valkeys");
        if fragment.contains('@') {
            return Err(Error::config(
                "the Redis URL is not valid: write a # in a password as %23",
            ));
        }
        if !fragment.is_empty() && !is_insecure {
            tracing::warn!("what follows the # in the Redis URL has no effect");
        }
        // Only the query of a socket's URL is a form, where `+` is a space.
        let mut options = UrlOptions::parse(&query.replace('+', if is_unix { " " } else { "+" }))?;
        let (username, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let given = |text: &str| (!text.is_empty()).then(|| decode(text)).transpose();
        merge(&mut options.username, given(username)?, "user names")?;
        merge(&mut options.password, given(password)?, "passwords")?;
        Ok(Self {
            hosts,
            path: path.trim_matches('/'),
            is_insecure,
            options,
        })
    }

    fn unix(&mut self) -> Result<Endpoint> {
        if self.options.tls == Some(true) {
            return Err(Error::config("a Unix socket has no TLS: remove ssl=true"));
        }
        let socket = parsed(&format!("unix://{}/{}", self.hosts, self.path))?;
        Ok(Endpoint::Single(socket.set_redis_settings(self.login())))
    }

    fn single(&mut self) -> Result<Endpoint> {
        if self.hosts.contains(',') {
            return Err(Error::config(
                "a redis:// URL names one host: several need redis+cluster:// or redis+sentinel://, and options follow a ?",
            ));
        }
        let server = self.server(self.hosts)?;
        self.select(self.path)?;
        Ok(Endpoint::Single(server.set_redis_settings(self.login())))
    }

    fn cluster(&mut self) -> Result<Endpoint> {
        self.select(self.path)?;
        let seeds = self.hosts.split(',');
        let seeds = seeds.map(|host| Ok(self.server(host)?.set_redis_settings(self.login())));
        Ok(Endpoint::Cluster(seeds.collect::<Result<_>>()?))
    }

    fn sentinel(&mut self) -> Result<Endpoint> {
        let (service, database) = self.path.split_once('/').unwrap_or((self.path, ""));
        if service.is_empty() {
            return Err(Error::config(
                "a Sentinel URL names its master after the hosts: redis+sentinel://host:26379/mymaster",
            ));
        }
        self.select(database)?;
        let login = login(
            &self.options.sentinel_username,
            &self.options.sentinel_password,
        );
        let sentinels = self.hosts.split(',').map(|host| {
            let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
            let sentinel = if has_port {
                self.server(host)
            } else {
                self.server(&format!("{}:{SENTINEL_PORT}", host.trim()))
            };
            Ok(sentinel?.set_redis_settings(login.clone()))
        });
        Ok(Endpoint::Sentinel {
            sentinels: sentinels.collect::<Result<_>>()?,
            service: decode(service)?,
            master: self.login(),
        })
    }

    fn select(&mut self, path: &str) -> Result<()> {
        merge(&mut self.options.database, database(path)?, "databases")
    }

    fn server(&self, host: &str) -> Result<ConnectionInfo> {
        if host.contains('#') {
            return Err(Error::config(
                "the Redis URL is not valid: a host has a # in it",
            ));
        }
        let scheme = if self.options.tls == Some(true) {
            "rediss"
        } else {
            "redis"
        };
        let fragment = if self.is_insecure { "#insecure" } else { "" };
        parsed(&format!("{scheme}://{}/{fragment}", host.trim()))
    }

    fn login(&self) -> RedisConnectionInfo {
        let options = &self.options;
        login(&options.username, &options.password).set_db(options.database.unwrap_or(0))
    }
}

fn login(username: &Option<String>, password: &Option<String>) -> RedisConnectionInfo {
    let login = RedisConnectionInfo::default();
    match (username.as_deref(), password) {
        (None | Some("default"), None) => login,
        (None, Some(password)) => login.set_password(password),
        // Without a password the redis crate would not log in, and act as the default user.
        (Some(username), _) => login
            .set_username(username)
            .set_password(password.as_deref().unwrap_or("")),
    }
}

fn parsed(url: &str) -> Result<ConnectionInfo> {
    url.into_connection_info().map_err(|cause| {
        Error::caused_by(
            ErrorKind::Config,
            "the Redis URL is not valid (write special characters in a password as %XX)",
            cause,
        )
    })
}

#[cfg(test)]
mod tests;
