//! The record of one key in Redis.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::layer::Config;
use crate::client::{KeyName, Script, millis};
use crate::error::{Error, ErrorKind, Result};
use crate::middleware::stored_response::StoredResponse;

static CLAIM: Script = Script::new(include_str!("claim.lua"));
static RENEW: Script = Script::new(include_str!("renew.lua"));
static SETTLE: Script = Script::new(include_str!("settle.lua"));

/// How long a claim that was given up is kept from taking effect, should it reach Redis late.
const LATE_CLAIM_WINDOW: Duration = Duration::from_secs(60);
const SETTLE_RETRY_PAUSE: Duration = Duration::from_millis(250);
const SETTLE_RETRY_LIMIT: Duration = Duration::from_secs(600);

/// One request's bid to be the run of its key.
pub(super) struct Attempt {
    pub(super) key: KeyName,
    pub(super) owner: String,
    pub(super) payload_digest: String,
}

pub(super) enum Claim {
    Won,
    Running,
    Mismatch,
    Answered(Box<StoredResponse>),
    Unkept,
    Interrupted,
}

pub(super) enum Ending {
    /// With the encoded response.
    Answered(Vec<u8>),
    /// The handler answered with what cannot be stored.
    Unkept,
    /// The handler may have done any part of its work.
    Interrupted,
    /// The key is free for another run.
    Released,
}

impl Attempt {
    pub(super) async fn claim(&self, config: &Config) -> Result<Claim> {
        let call = config.redis.script(&CLAIM, [&self.key]);
        let call = call.arg(&self.owner).arg(&self.payload_digest);
        let call = call.arg(millis(config.lease)).arg(running_ttl(config));
        let reply: (String, Option<Vec<u8>>) = call.arg(config.reruns_interrupted).run().await?;
        Ok(match (reply.0.as_str(), reply.1) {
            ("claimed", _) => Claim::Won,
            ("running", _) => Claim::Running,
            ("mismatch", _) => Claim::Mismatch,
            ("unkept", _) => Claim::Unkept,
            ("interrupted", _) => Claim::Interrupted,
            ("answered", Some(response)) => {
                Claim::Answered(Box::new(StoredResponse::decode(response.into())?))
            }
            _ => {
                let message = "the idempotency key was stored by a later release";
                return Err(Error::new(ErrorKind::UnknownFormat, message));
            }
        })
    }

    pub(super) async fn renew(&self, config: &Config) -> Result<bool> {
        let call = config.redis.script(&RENEW, [&self.key]).arg(&self.owner);
        let call = call.arg(millis(config.lease)).arg(running_ttl(config));
        call.run().await
    }

    /// Goes on in the background if Redis fails.
    pub(super) async fn settle(self, config: &Arc<Config>, ending: Ending) {
        match self.write(config, &ending).await {
            Ok(true) => {}
            Ok(false) => config.count("superseded"),
            Err(_) => self.settle_later(config, ending),
        }
    }

    /// Tries until Redis answers, the layer is dropped or the time is up.
    pub(super) fn settle_later(self, config: &Arc<Config>, ending: Ending) {
        // In an outage every refused request has a release, and those must not crowd out responses.
        let budget = match ending {
            Ending::Released => &config.late_releases,
            _ => &config.late_endings,
        };
        let Ok(permit) = Arc::clone(budget).try_acquire_owned() else {
            return config.count("unsettled");
        };
        let (layer, since) = (Arc::downgrade(config), Instant::now());
        config.redis.spawn(async move {
            let _permit = permit;
            while let Some(config) = layer.upgrade() {
                match self.write(&config, &ending).await {
                    Ok(_) => return,
                    Err(error) if error.is_outage() && since.elapsed() < SETTLE_RETRY_LIMIT => {}
                    Err(error) => {
                        tracing::debug!(%error, "cannot record how a request ended");
                        return config.count("unsettled");
                    }
                }
                drop(config);
                sleep(SETTLE_RETRY_PAUSE).await;
            }
        });
    }

    async fn write(&self, config: &Config, ending: &Ending) -> Result<bool> {
        let (word, ttl, response) = match ending {
            Ending::Answered(response) => ("answered", config.ttl, Some(response.as_slice())),
            Ending::Unkept => ("unkept", config.ttl, None),
            Ending::Interrupted => ("interrupted", config.ttl, None),
            Ending::Released => ("released", LATE_CLAIM_WINDOW, None),
        };
        let call = config.redis.script(&SETTLE, [&self.key]);
        let call = call.arg(&self.owner).arg(&self.payload_digest);
        call.arg(millis(ttl)).arg(word).arg(response).run().await
    }
}

/// The record of a run that dies is kept for `ttl` too.
fn running_ttl(config: &Config) -> u64 {
    millis(config.ttl.saturating_add(config.lease))
}
