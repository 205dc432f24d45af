//! The options of a session layer, and the checks on them.

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use super::cookie::{CookieFormat, MAX_COOKIE_LIFETIME};
use super::transport::{Transport, TransportChoice};
use crate::client::Redis;
use crate::error::{Error, Result};
use crate::middleware::{OnFailure, Options};
#[cfg(feature = "tower-sessions015")]
use crate::session::tower::migration::Migration;
use crate::session::users::Sessions;

const DEFAULT_NAME: &str = "session";
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const DEFAULT_ABSOLUTE_TIMEOUT: Duration = Duration::from_secs(8 * 60 * 60);
const DEFAULT_MAX_SIZE: usize = 64 * 1024;
const MAX_DEFAULT_RENEWAL_INTERVAL: Duration = Duration::from_secs(60);
const MIN_LAST_SEEN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) options: Options,
    pub(crate) sessions: Sessions,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) absolute_timeout: Option<Duration>,
    pub(crate) renewal_interval: Option<Duration>,
    pub(crate) max_size: Option<usize>,
    pub(crate) max_per_user: Option<usize>,
    pub(crate) preloads: bool,
    #[cfg(feature = "tower-sessions015")]
    pub(crate) migration: Option<Arc<Migration>>,
    /// The transport, or the first mistake in any option.
    pub(crate) checked: Result<Transport>,
    transport: Option<TransportChoice>,
    /// One that lies in the order of the calls, and so does not show in the options.
    earlier_mistake: Option<&'static str>,
    /// Shared by the layers that share `sessions`.
    kin: Arc<()>,
}

impl Config {
    pub(crate) fn new(redis: &Redis) -> Self {
        Self {
            options: Options::new(DEFAULT_NAME, None),
            sessions: Sessions::new(redis, DEFAULT_NAME),
            idle_timeout: None,
            absolute_timeout: None,
            renewal_interval: None,
            max_size: None,
            max_per_user: None,
            preloads: false,
            #[cfg(feature = "tower-sessions015")]
            migration: None,
            checked: TransportChoice::default().resolve(DEFAULT_NAME),
            transport: None,
            earlier_mistake: None,
            kin: Arc::default(),
        }
    }

    pub(crate) fn idle_timeout(&self) -> Duration {
        self.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT)
    }

    /// The default never cuts an idle timeout short.
    pub(crate) fn absolute_timeout(&self) -> Duration {
        self.absolute_timeout.unwrap_or(match self.idle_timeout() {
            idle if idle < DEFAULT_ABSOLUTE_TIMEOUT => DEFAULT_ABSOLUTE_TIMEOUT,
            idle => idle.max(MAX_COOKIE_LIFETIME),
        })
    }

    pub(crate) fn max_size(&self) -> usize {
        self.max_size.unwrap_or(DEFAULT_MAX_SIZE)
    }

    pub(crate) fn cookie(&self) -> Option<&CookieFormat> {
        self.checked.as_ref().ok()?.cookie()
    }

    /// Whether a session that could not be loaded may read as empty.
    pub(crate) fn tolerates(&self, error: &Error) -> bool {
        self.on_failure() == OnFailure::Allow && self.options.tolerate(error.clone()).is_ok()
    }

    fn on_failure(&self) -> OnFailure {
        self.options.on_failure.unwrap_or(OnFailure::Refuse)
    }

    pub(crate) fn renewal_interval(&self) -> Duration {
        let default = (self.idle_timeout() / 10).min(MAX_DEFAULT_RENEWAL_INTERVAL);
        self.renewal_interval.unwrap_or(default)
    }

    /// Short enough that a long connection renews a session several times within its idle timeout.
    pub(crate) fn keep_alive_interval(&self) -> Duration {
        self.renewal_interval().min(self.idle_timeout() / 4)
    }

    pub(crate) fn last_seen_interval(&self) -> Duration {
        self.renewal_interval().max(MIN_LAST_SEEN_INTERVAL)
    }

    pub(crate) fn check(&self) -> Result<Transport> {
        let mistake = if let Some(mistake) = self.earlier_mistake {
            mistake
        } else if self.idle_timeout().is_zero() {
            "`idle_timeout` must not be zero"
        } else if self.absolute_timeout().is_zero() {
            "`absolute_timeout` must not be zero"
        } else if self.idle_timeout > Some(self.absolute_timeout()) {
            "`idle_timeout` is longer than `absolute_timeout`, which ends every session first"
        } else if self.renewal_interval() >= self.idle_timeout() {
            "`renewal_interval` must be shorter than `idle_timeout`"
        } else if self.max_size == Some(0) {
            "`max_session_size` must not be zero"
        } else if self.max_per_user == Some(0) {
            "`max_sessions_per_user` must not be zero"
        } else {
            let transport = self.transport.clone().unwrap_or_default();
            let transport = transport.resolve(&self.options.name)?;
            #[cfg(feature = "tower-sessions015")]
            if let Some(migration) = &self.migration {
                migration.check(transport.cookie().map(CookieFormat::name))?;
            }
            return Ok(transport);
        };
        Err(Error::config(format!("SessionLayer: {mistake}")))
    }

    /// Fails if this layer cannot do as it was told in a request that has passed `outer`.
    pub(crate) fn check_inside(&self, outer: &Self) -> Result<()> {
        let name = &self.options.name;
        let message = if *name == outer.options.name {
            let Some(option) = self.difference_from(outer) else {
                return Ok(());
            };
            format!(
                "a SessionLayer inside another of its name ({name:?}) uses that one's session, so \
                 its {option} cannot differ: for separate sessions, give it its own `.name(..)`"
            )
        } else {
            match self.cookie().zip(outer.cookie()) {
                Some((own, other)) if own.name() == other.name() => format!(
                    "two nested SessionLayers would overwrite each other's cookie {:?}: give one \
                     another `SessionCookie::name`",
                    own.name()
                ),
                _ => return Ok(()),
            }
        };
        Err(Error::config(message))
    }

    /// Only what was set on this layer counts.
    fn difference_from(&self, outer: &Self) -> Option<&'static str> {
        fn differs<T: PartialEq>(own: Option<T>, outer: T) -> bool {
            own.is_some_and(|own| own != outer)
        }
        #[cfg(feature = "tower-sessions015")]
        if self.migration.is_some() && outer.migration.is_none() {
            return Some("`migrate_from`");
        }
        let is_other = |own: &TransportChoice| match &outer.transport {
            Some(outer) => own != outer,
            None => *own != TransportChoice::default(),
        };
        if self.transport.as_ref().is_some_and(is_other) {
            Some("`cookie`, `header` or `bearer`")
        } else if !self.sessions.store().is_same(outer.sessions.store()) {
            Some("handle's prefix")
        } else if differs(self.idle_timeout, outer.idle_timeout()) {
            Some("`idle_timeout`")
        } else if differs(self.absolute_timeout, outer.absolute_timeout()) {
            Some("`absolute_timeout`")
        } else if differs(self.renewal_interval, outer.renewal_interval()) {
            Some("`renewal_interval`")
        } else if differs(self.max_size, outer.max_size()) {
            Some("`max_session_size`")
        } else if differs(self.max_per_user.map(Some), outer.max_per_user) {
            Some("`max_sessions_per_user`")
        } else {
            differs(self.options.on_failure, outer.on_failure()).then_some("`on_failure`")
        }
    }

    pub(crate) fn rename(&mut self, name: &str) {
        if *self.options.name == *name {
            return;
        }
        // That handle would go on revoking under a name that no layer has.
        if Arc::strong_count(&self.kin) == 1 && self.sessions.is_shared() {
            self.earlier_mistake = Some("call `sessions()` after `name`, not before it");
        }
        self.sessions = Sessions::new(&self.sessions.store().redis, name);
        (self.options.name, self.kin) = (name.into(), Arc::default());
    }

    pub(crate) fn carry_in(&mut self, transport: TransportChoice) {
        let is_other = |earlier| discriminant(&earlier) != discriminant(&transport);
        if self.transport.take().is_some_and(is_other) {
            self.earlier_mistake = Some("choose one of `cookie`, `header` and `bearer`");
        }
        self.transport = Some(transport);
    }
}
