//! The options after the `?` of a URL, as hosts and other clients write them.

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};

/// An option with one of these in its name tunes another client, and changes neither the server
/// that is reached nor how safely. URLs are shared between programs, so these are no error.
#[rustfmt::skip]
const TUNING: &[&str] = &[
    "abortconnect", "allowadmin", "backoff", "buffer", "connage", "connections", "conns", "decode",
    "encoding", "family", "healthcheck", "idle", "keepalive", "lazy", "libname", "library",
    "libversion", "lifetime", "nodelay", "offlinequeue", "persistent", "pipelin", "pool",
    "readycheck", "reconnect", "redirects", "retries", "retry", "timeout",
];

/// Other clients' switches for the verification of certificates, which is always on here.
#[rustfmt::skip]
const VERIFICATION: &[&str] = &[
    "insecure", "insecureskipverify", "rejectunauthorized", "skipverify", "sslcertreqs",
    "sslcheckhostname", "sslverify", "tlsinsecureskipverify", "verifypeer",
];

#[derive(Default)]
pub(crate) struct UrlOptions {
    pub(crate) database: Option<i64>,
    pub(crate) tls: Option<bool>,
    pub(crate) asks_for_verification: bool,
    pub(crate) username: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) sentinel_username: Option<String>,
    pub(crate) sentinel_password: Option<String>,
    pub(crate) client_name: Option<String>,
    /// Paths of PEM files.
    pub(crate) root_certificate: Option<String>,
    pub(crate) client_certificate: Option<String>,
    pub(crate) client_key: Option<String>,
}

impl UrlOptions {
    pub(crate) fn parse(query: &str) -> Result<Self> {
        let mut options = Self::default();
        // After an unescaped `?` or `&` in a password, the rest of it looks like an option.
        let mut may_be_secret = query.contains('@');
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let written = decode(name)?;
            let written = written.trim();
            let name = written.to_ascii_lowercase().replace(['_', '-'], "");
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
            let shown = if written.bytes().all(is_plain) && (!may_be_secret || is_tuning(&name)) {
                format!("the option `{written}`")
            } else {
                "an option".to_owned()
            };
            options.set(&name, decode(value)?, &shown)?;
            may_be_secret |= name.contains("pass");
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: String, shown: &str) -> Result<()> {
        let word = value.trim().to_ascii_lowercase();
        let (field, what) = match name {
            "db" | "database" => return merge(&mut self.database, database(&word)?, "databases"),
            "ssl" | "tls" => {
                return merge(&mut self.tls, Some(switch(&word, shown)?), "TLS settings");
            }
            "user" | "username" => (&mut self.username, "user names"),
            "pass" | "password" => (&mut self.password, "passwords"),
            "sentinelusername" => (&mut self.sentinel_username, "Sentinel user names"),
            "sentinelpassword" => (&mut self.sentinel_password, "Sentinel passwords"),
            "clientname" | "connectionname" => (&mut self.client_name, "client names"),
            "sslcacerts" => (&mut self.root_certificate, "root certificates"),
            "sslcertfile" => (&mut self.client_certificate, "client certificates"),
            "sslkeyfile" => (&mut self.client_key, "client keys"),
            _ if turns_verification_on(name, &word) => {
                self.asks_for_verification = true;
                return Ok(());
            }
            _ => return without_effect(name, &word, shown),
        };
        merge(field, Some(value).filter(|value| !value.is_empty()), what)
    }
}

fn is_tuning(name: &str) -> bool {
    TUNING.iter().any(|word| name.contains(word))
}

fn turns_verification_on(name: &str, word: &str) -> bool {
    let is_on = match word.trim_start_matches("cert_") {
        "required" | "optional" | "2" => Some(true),
        word => switch(word, "").ok(),
    };
    let is_inverted = name.contains("insecure") || name.contains("skip");
    VERIFICATION.contains(&name) && is_on == Some(!is_inverted)
}

/// Logs an option that is safe to go without, and refuses any other.
fn without_effect(name: &str, value: &str, shown: &str) -> Result<()> {
    let reason = match (name, value) {
        ("protocol", "2" | "resp2") => return Ok(()),
        ("protocol", "3" | "resp3") => "commands use RESP2, and subscriptions RESP3",
        ("protocol", _) => return Err(Error::config("the protocol in a Redis URL is 2 or 3")),
        _ if VERIFICATION.contains(&name) => {
            "certificates are always verified; see `RedisBuilder::root_certificate`"
        }
        _ if is_tuning(name) => {
            "it tunes another client; see `RedisBuilder` for this one's settings"
        }
        _ => {
            return Err(Error::config(format!(
                "{shown} in the Redis URL is unknown: see `RedisBuilder::connect` for those that exist, and write special characters in a password as %XX"
            )));
        }
    };
    tracing::warn!("{shown} in the Redis URL has no effect: {reason}");
    Ok(())
}

/// Takes `value` unless the URL has already said something else.
pub(crate) fn merge<T: PartialEq>(
    field: &mut Option<T>,
    value: Option<T>,
    what: &str,
) -> Result<()> {
    match (&field, value) {
        (Some(first), Some(second)) if *first != second => {
            return Err(Error::config(format!(
                "the Redis URL gives two different {what}"
            )));
        }
        (_, Some(value)) => *field = Some(value),
        (_, None) => {}
    }
    Ok(())
}

/// `None` for empty text.
pub(crate) fn database(text: &str) -> Result<Option<i64>> {
    let number = (!text.is_empty()).then(|| text.parse::<u32>().map(i64::from));
    let invalid =
        |_| Error::config("the database in the Redis URL is not valid: it is a number from 0");
    number.transpose().map_err(invalid)
}

fn switch(word: &str, shown: &str) -> Result<bool> {
    match word {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err(Error::config(format!(
            "{shown} in the Redis URL must be true or false"
        ))),
    }
}

pub(crate) fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    let invalid = |_| Error::config("the Redis URL is not valid: a %XX in it is not UTF-8");
    decoded.map(Into::into).map_err(invalid)
}
