//! Writes a request's changes, and renews the session.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::confirm::expiry_in;
use super::{BegunSignIn, State, Stored, count};
use crate::client::millis;
use crate::error::{ErrorKind, Result};
use crate::session::handle::sign_in::SignIn;
use crate::session::layer::config::Config;
use crate::session::layer::cookie::CookieFormat;
use crate::session::layer::transport::Notice;
use crate::session::store::operations::{lost, with_second_try};
use crate::session::store::record::KeptAlive;
use crate::session::store::save::{Plan, Save};
use crate::session::store::token::Token;

impl State {
    pub(crate) fn may_need_saving(&self) -> bool {
        self.has_changes()
            || self.notice.is_some()
            || self.is_renewal_due()
            || self.is_last_seen_due()
    }

    fn is_renewal_due(&self) -> bool {
        self.stored.as_ref().is_some_and(|stored| {
            let needs_cookie = self.kept_alive == Some(KeptAlive::CookieIsDue);
            stored.is_renewal_due || (needs_cookie && stored.remembered_for.is_none())
        })
    }

    fn is_last_seen_due(&self) -> bool {
        self.stored.as_ref().is_some_and(|it| it.is_last_seen_due)
    }

    /// Writes what has changed. The last save of a request also renews the session.
    ///
    /// The client is told of an ID only after a write that found the ID to be current.
    pub(crate) async fn save(&mut self, config: &Config, is_last: bool) -> Result<()> {
        if self.signs_guest_in() {
            // Boxed, so that the future of a plain save stays small.
            return self.save_guest_sign_in(config, is_last).boxed().await;
        }
        self.write(config, is_last).await
    }

    pub(super) async fn write(&mut self, config: &Config, is_last: bool) -> Result<()> {
        let (changes, sign_in) = (self.fields.take_changes(), self.sign_in.take());
        let rotates = std::mem::take(&mut self.wants_rotation) || sign_in.is_some();
        let new_token = match &self.stored {
            None if changes.is_empty() && !rotates => return Ok(()),
            // A sign-in goes ahead, since a browser drops the first answer to a form sent twice.
            None if self.has_crossed_rotation && sign_in.is_none() => return Err(lost()),
            None if changes.set.is_empty() && sign_in.is_none() => return Ok(()),
            None => Some(Token::random()?),
            Some(stored) => rotates.then(|| stored.token.rotated()).transpose()?,
        };
        let has_issued = matches!(self.notice, Some(Notice::Keep { .. }));
        let renews = new_token.is_some() || (is_last && (self.is_renewal_due() || has_issued));
        let notes_use = is_last && self.is_last_seen_due();
        let only_renews = changes.is_empty() && new_token.is_none();
        if only_renews && !renews && !notes_use {
            return Ok(());
        }

        let store = config.sessions.store();
        if self.stored.is_none() {
            store.refuse_eviction().await?;
        }
        let mut plan = self.plan(config, sign_in.as_ref(), renews);
        (plan.clear, plan.verifier) = (changes.clear, new_token.as_ref().map(Token::verifier));
        plan.cookie = new_token
            .as_ref()
            .and(config.cookie().map(CookieFormat::name));
        plan.seen = notes_use;
        let (key, verifier) = match (&self.stored, &new_token) {
            (Some(stored), _) => (stored.key.clone(), stored.verifier.clone()),
            (None, Some(token)) => (store.key(&token.public_id()), String::new()),
            (None, None) => return Ok(()),
        };
        let save = Save {
            key,
            verifier,
            max_size: config.max_size(),
            changes,
            plan: plan.encode()?,
        };
        let saved = if rotates && self.stored.is_some() {
            Box::pin(store.rotate(save, plan, self.clock)).await
        } else {
            store.save(save).await
        };
        let ttl = match saved {
            Ok(ttl) => ttl,
            Err(error) => {
                if error.kind() == ErrorKind::Lost {
                    self.notice = None;
                }
                // The response of a request that only read is right without the renewal.
                return if only_renews { Ok(()) } else { Err(error) };
            }
        };
        count(config, if only_renews { "renewed" } else { "saved" });

        self.has_rotated |= rotates;
        let is_new = has_issued || new_token.is_some();
        if let Some(token) = new_token {
            // Boxed, so that the future of a plain save stays small.
            Box::pin(self.adopt(config, token, sign_in)).await?;
        }
        if let Some((stored, ttl)) = self.stored.as_mut().zip(ttl) {
            (stored.is_renewal_due, stored.expires_at) = (false, expiry_in(ttl));
            self.kept_alive = self.kept_alive.and(Some(KeptAlive::CookieIsSet));
            self.notice = (!stored.token.is_provisional).then(|| Notice::Keep {
                token: stored.token.clone(),
                ttl: self.kept_alive.map_or(ttl, |_| stored.remaining.max(ttl)),
                is_remembered: stored.remembered_for.is_some(),
                is_new,
            });
        }
        Ok(())
    }

    fn plan<'a>(
        &self,
        config: &Config,
        sign_in: Option<&'a BegunSignIn>,
        renews: bool,
    ) -> Plan<'a> {
        let mut plan = Plan::default();
        let mut is_remembered = self
            .stored
            .as_ref()
            .is_some_and(|it| it.remembered_for.is_some());
        if let Some(BegunSignIn { details, grant }) = sign_in {
            is_remembered = details.remember_for.is_some();
            plan.remembered = is_remembered;
            plan.lifetime = Some(millis(lifetime(config, details)));
            plan.user = Some(&details.user);
            plan.grant = Some(grant);
            plan.label = details.label.as_deref();
        } else if self.stored.is_none() {
            plan.lifetime = Some(millis(config.absolute_timeout()));
        }
        let idle = if is_remembered {
            Duration::MAX
        } else {
            config.idle_timeout()
        };
        plan.idle = renews.then(|| millis(idle));
        plan.kept_alive = self
            .kept_alive
            .and(renews.then_some(KeptAlive::CookieIsSet));
        plan
    }

    /// Goes on with the ID that was just written, once its sign-in is confirmed.
    async fn adopt(
        &mut self,
        config: &Config,
        token: Token,
        sign_in: Option<BegunSignIn>,
    ) -> Result<()> {
        let (sessions, public_id) = (&config.sessions, token.public_id());
        self.notice = None;
        let verifier = token.verifier();
        let mut stored = match self.stored.take() {
            Some(before) => Stored {
                token,
                verifier,
                ..before
            },
            None => Stored {
                key: sessions.store().key(&public_id),
                public_id: public_id.clone(),
                token,
                verifier,
                user: None,
                grant: String::new(),
                label: None,
                remembered_for: None,
                remaining: Duration::from_millis(millis(config.absolute_timeout())),
                expires_at: Instant::now(),
                is_renewal_due: false,
                is_last_seen_due: false,
            },
        };
        if let Some(begun) = sign_in {
            let (details, lifetime) = (&begun.details, lifetime(config, &begun.details));
            let confirm =
                || sessions.confirm_sign_in(&details.user, &begun.grant, &public_id, lifetime);
            with_second_try(confirm).await?;
            if let Some(user) = &stored.user {
                sessions.forget(user, &stored.grant, &public_id).await;
            }
            if let Some(max) = config.max_per_user {
                let capped = with_second_try(|| sessions.keep_latest(&details.user, max)).await;
                if let Err(error) = capped {
                    // Nobody will learn this ID, so it must not count towards the cap.
                    let _ = sessions.end(&public_id, Some(&details.user)).await;
                    return Err(error);
                }
            }
            count(config, "signed_in");
            stored.remaining = Duration::from_millis(millis(lifetime));
            (stored.label, stored.remembered_for) =
                (begun.details.label, begun.details.remember_for);
            (stored.user, stored.grant) = (Some(begun.details.user), begun.grant);
        }
        self.stored = Some(stored);
        Ok(())
    }
}

fn lifetime(config: &Config, sign_in: &SignIn) -> Duration {
    sign_in.remember_for.unwrap_or(config.absolute_timeout())
}
