//! Asks Redis again about a session that was loaded some time ago, as a long connection must.

use std::time::Duration;

use tokio::time::Instant;

use super::{State, Stored, count};
use crate::client::millis;
use crate::error::{ErrorKind, Result};
use crate::session::layer::config::Config;
use crate::session::store::fields::Changes;
use crate::session::store::operations::lost;
use crate::session::store::record::{KeptAlive, Record};
use crate::session::store::save::{Plan, Save};

impl Stored {
    /// A user's session goes on after `rotate_id`, but not after another sign-in. An anonymous one
    /// does not: its ID may have been planted, and a rotation may be the application's own login.
    fn goes_on_as(&self, record: &Record) -> bool {
        record.verifier == self.verifier || (self.user.is_some() && record.grant == self.grant)
    }
}

impl State {
    /// What Redis holds now, without the fields. If the session has ended, it reads as empty from
    /// here on.
    pub(crate) async fn confirm(&mut self, config: &Config) -> Result<Option<Record>> {
        let Some(stored) = &mut self.stored else {
            return Ok(None);
        };
        let record = config.sessions.store().loader.summary(&stored.key).await?;
        let record = record.filter(|record| stored.goes_on_as(record));
        match &record {
            Some(record) => stored.expires_at = expiry_in(record.ttl),
            None => *self = Self::unavailable(lost()),
        }
        Ok(record)
    }

    /// Counts as a use of the session that `record` confirmed, when no response can renew the cookie.
    pub(crate) async fn renew(&mut self, config: &Config, record: Record) -> Result<()> {
        let gain = record.gain_from_renewal(config.idle_timeout());
        let renews = !record.is_remembered && gain > config.keep_alive_interval();
        let is_due = renews || record.unseen_for() > config.last_seen_interval();
        let Some(stored) = self.stored.as_mut().filter(|_| is_due) else {
            return Ok(());
        };
        let is_first = renews && record.kept_alive.is_none();
        let plan = Plan {
            seen: true,
            idle: renews.then(|| millis(config.idle_timeout())),
            kept_alive: is_first.then_some(KeptAlive::CookieIsDue),
            ..Plan::default()
        };
        let save = Save {
            key: stored.key.clone(),
            verifier: record.verifier,
            max_size: config.max_size(),
            changes: Changes::default(),
            plan: plan.encode()?,
        };
        match config.sessions.store().save(save).await {
            Ok(ttl) => {
                stored.expires_at = ttl.map_or(stored.expires_at, expiry_in);
                count(config, "renewed");
                Ok(())
            }
            // A rotation has renewed it meanwhile, or it has ended, which the next check finds.
            Err(error) if error.kind() == ErrorKind::Lost => Ok(()),
            Err(error) => Err(error),
        }
    }
}

pub(super) fn expiry_in(ttl: Duration) -> Instant {
    Instant::now() + Duration::from_millis(millis(ttl))
}
