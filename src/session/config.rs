//! The options of a session layer, and the checks on them.

use std::mem::discriminant;
use std::sync::OnceLock;
use std::time::Duration;

use super::cookie::SessionCookie;
#[cfg(feature = "tower-sessions015")]
use super::migration::Migration;
use super::transport::{Transport, TransportChoice};
use super::users::Sessions;
use crate::client::Redis;
use crate::error::{Error, Result};
use crate::middleware::{OnFailure, Options};

const DEFAULT_NAME: &str = "session";
const MAX_DEFAULT_RENEWAL_INTERVAL: Duration = Duration::from_secs(60);
const MIN_LAST_SEEN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(super) struct Config {
    pub(super) options: Options,
    pub(super) sessions: Sessions,
    pub(super) idle_timeout: Duration,
    pub(super) absolute_timeout: Duration,
    pub(super) max_size: usize,
    pub(super) max_per_user: Option<usize>,
    pub(super) preloads: bool,
    #[cfg(feature = "tower-sessions015")]
    pub(super) migration: Option<std::sync::Arc<Migration>>,
    /// The transport, or the first mistake in any option.
    pub(super) checked: Result<Transport>,
    pub(super) renewal_interval: Option<Duration>,
    pub(super) has_idle_timeout: bool,
    transport: TransportChoice,
    has_transport: bool,
    has_two_transports: bool,
    /// Set by the first request.
    has_warned: OnceLock<()>,
}

impl Config {
    pub(super) fn new(redis: &Redis) -> Self {
        let transport = TransportChoice::Cookie(SessionCookie::new());
        Self {
            options: Options::new(DEFAULT_NAME, Some(OnFailure::Refuse)),
            sessions: Sessions::new(redis, DEFAULT_NAME),
            idle_timeout: Duration::from_secs(30 * 60),
            absolute_timeout: Duration::from_secs(8 * 60 * 60),
            max_size: 64 * 1024,
            max_per_user: None,
            preloads: false,
            #[cfg(feature = "tower-sessions015")]
            migration: None,
            checked: transport.resolve(DEFAULT_NAME),
            renewal_interval: None,
            has_idle_timeout: false,
            transport,
            has_transport: false,
            has_two_transports: false,
            has_warned: OnceLock::new(),
        }
    }

    pub(super) fn renewal_interval(&self) -> Duration {
        let default = (self.idle_timeout / 10).min(MAX_DEFAULT_RENEWAL_INTERVAL);
        self.renewal_interval.unwrap_or(default)
    }

    /// Short enough that a long connection renews a session several times within its idle timeout.
    pub(super) fn keep_alive_interval(&self) -> Duration {
        self.renewal_interval().min(self.idle_timeout / 4)
    }

    pub(super) fn last_seen_interval(&self) -> Duration {
        self.renewal_interval().max(MIN_LAST_SEEN_INTERVAL)
    }

    pub(super) fn check(&self) -> Result<Transport> {
        let mistake = if self.idle_timeout.is_zero() {
            "`idle_timeout` must not be zero"
        } else if self.absolute_timeout.is_zero() {
            "`absolute_timeout` must not be zero"
        } else if self.renewal_interval() >= self.idle_timeout {
            "`renewal_interval` must be shorter than `idle_timeout`"
        } else if self.max_size == 0 {
            "`max_session_size` must not be zero"
        } else if self.max_per_user == Some(0) {
            "`max_sessions_per_user` must not be zero"
        } else {
            let transport = self.transport.resolve(&self.options.name)?;
            #[cfg(feature = "tower-sessions015")]
            if let Some(migration) = &self.migration {
                migration.check(match &transport {
                    Transport::Cookie(cookie) => Some(cookie.name()),
                    _ => None,
                })?;
            }
            return Ok(transport);
        };
        Err(Error::config(format!("SessionLayer: {mistake}")))
    }

    /// Fails for an option that does no harm to requests, but can never take effect.
    pub(super) fn check_effect(&self) -> Result<()> {
        let mistake = if self.has_idle_timeout && self.idle_timeout > self.absolute_timeout {
            "`idle_timeout` is longer than `absolute_timeout` (8 hours by default), which ends every session first"
        } else if self.has_two_transports {
            "only the last of `cookie`, `header` and `bearer` would be used; choose one"
        } else {
            return self.transport.check_effect();
        };
        Err(Error::config(format!("SessionLayer: {mistake}")))
    }

    pub(super) fn warn_once(&self) {
        self.has_warned.get_or_init(|| {
            if let Err(error) = self.check_effect() {
                tracing::warn!(layer = %self.options.name, %error, "an option has no effect");
            }
        });
    }

    pub(super) fn carry_in(&mut self, transport: TransportChoice) {
        let is_other = discriminant(&transport) != discriminant(&self.transport);
        self.has_two_transports |= self.has_transport && is_other;
        (self.transport, self.has_transport) = (transport, true);
    }
}
