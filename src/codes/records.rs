//! The record of each subject in Redis. `record.lua` describes it.

use std::sync::Arc;
use std::time::Duration;

use redis::ToRedisArgs;
use tokio::time::Instant;

use super::short::Redemption;
use crate::client::{Evicts, KeyName, Keyspace, Redis, Script, digest, millis, retry};
use crate::codec::{self, Codec, check_size};
use crate::error::{Error, ErrorKind, Result};
use crate::telemetry::{self, Labelled, OperationSpan};

static RECORD: Script = Script::new(lua!("codes/lua/record.lua"));

pub(crate) const CODES: &str = "code1";
pub(crate) const LINKS: &str = "link1";

const MAX_VALUE_BYTES: usize = 8 * 1024;
const MAX_SUBJECT_BYTES: usize = 1024;
pub(super) const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// How long an attempt that may have run is repeated, to learn how it ended. Its receipt lasts longer.
const PATIENCE: Duration = Duration::from_secs(3);

/// The outcome, a number and the value.
type Reply = (String, u64, Option<Vec<u8>>);

#[derive(Clone)]
pub(crate) struct Records {
    pub(super) redis: Redis,
    pub(super) name: Arc<str>,
    pub(super) keyspace: Keyspace,
    pub(super) ttl: Duration,
    /// 0 for links, which nobody can guess.
    pub(super) max_tries: u32,
    pub(super) lockout: Duration,
}

#[derive(Clone, Copy)]
pub(super) enum Try {
    Peek,
    Redeem,
}

impl Try {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Peek => "peek",
            Self::Redeem => "redeem",
        }
    }
}

/// What stands for `subject` in Redis, since it is often an address.
pub(super) fn subject_digest(subject: &str) -> Result<String> {
    if subject.is_empty() {
        return Err(Error::invalid_input(
            "the subject of a code must not be empty",
        ));
    }
    check_size("the subject", subject.len(), MAX_SUBJECT_BYTES)?;
    Ok(digest(subject))
}

pub(super) fn encode<T: 'static>(codec: &dyn Codec<T>, value: &T) -> Result<Vec<u8>> {
    let value = codec::encode(codec, value)?;
    check_size("the value", value.len(), MAX_VALUE_BYTES).map(|()| value)
}

impl Records {
    pub(crate) fn new(redis: &Redis, kind: &'static str, name: &str) -> Self {
        Self {
            redis: redis.clone(),
            name: name.into(),
            keyspace: Keyspace::new(redis, kind, name),
            ttl: Duration::from_secs(15 * 60),
            max_tries: 0,
            lockout: Duration::from_secs(3600),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.ttl.is_zero() || self.ttl > LONGEST {
            let mistake = "the `ttl` of a code or link must be more than zero, and a year at most";
            return Err(Error::config(mistake));
        }
        Ok(())
    }

    /// An evicted count of wrong tries would give new ones.
    pub(super) async fn refuse_eviction(&self) -> Result<()> {
        let what = "one-time codes, and the count of wrong tries";
        self.redis.refuse_eviction(Evicts::ExpiringKeys, what).await
    }

    /// Runs one public operation, in its span and with its count.
    pub(super) async fn observe<T>(
        &self,
        operation: &'static str,
        work: impl Future<Output = Result<T>>,
        outcome: fn(&T) -> &'static str,
    ) -> Result<T> {
        let labelled = async { work.await.map(|it| WithOutcome(outcome(&it), it)) };
        let span = OperationSpan::new("codes", operation, &self.name);
        let result = span.run_labelled(labelled).await;
        let outcome = match &result {
            Ok(it) => it.0,
            Err(error) if error.kind() == ErrorKind::Busy => "locked",
            Err(_) => "failed",
        };
        telemetry::count("redis_layers_codes_total", &self.name, outcome);
        result.map(|it| it.1)
    }

    pub(super) async fn issue(&self, subject: &str, code: &str, value: &[u8]) -> Result<()> {
        let arguments = (code, millis(self.ttl), value);
        let (outcome, wait, _) = self.run(subject, "issue", arguments).await?;
        if outcome == "locked" {
            let seconds = wait.div_ceil(1000);
            let message = format!("too many wrong codes were tried; ask again in {seconds} s");
            return Err(Error::new(ErrorKind::Busy, message));
        }
        Ok(())
    }

    pub(super) async fn present<T: 'static>(
        &self,
        how: Try,
        (subject, code): (&str, &str),
        codec: &dyn Codec<T>,
    ) -> Result<Redemption<T>> {
        let (attempt, started_at) = (self.redis.unique_token(), Instant::now());
        let send = || self.run(subject, how.name(), (code, millis(self.lockout), &attempt));
        let mut may_have_run = false;
        let is_in_doubt = |error: &Error| {
            may_have_run |= error.may_have_run();
            may_have_run && error.is_outage() && started_at.elapsed() < PATIENCE
        };
        let reply = retry(send, is_in_doubt).await;
        let (outcome, number, value) = reply.map_err(|it| it.with_may_have_run(may_have_run))?;
        Ok(match (outcome.as_str(), value) {
            ("ok", Some(value)) => Redemption::Accepted(codec::decode(codec, &value)?),
            ("wrong", _) => Redemption::Wrong {
                tries_left: number.try_into().unwrap_or(u32::MAX),
            },
            ("locked", _) => Redemption::Locked {
                retry_after: Duration::from_millis(number),
            },
            _ => Redemption::Absent,
        })
    }

    pub(super) async fn revoke(&self, subject: &str) -> Result<bool> {
        let revoking = async {
            let reply = self
                .run(&subject_digest(subject)?, "revoke", None::<u8>)
                .await?;
            Ok(reply.0 == "ok")
        };
        let outcome = |was_live: &bool| if *was_live { "revoked" } else { "absent" };
        self.observe("revoke", revoking, outcome).await
    }

    /// The time that the subject's code has left, if it has one, and its wrong tries.
    #[cfg(feature = "dashboard")]
    pub(crate) async fn inspect(&self, subject: &str) -> Result<(Option<Duration>, u64)> {
        let subject = subject_digest(subject)?;
        let (wrong, left, _) = self.run(&subject, "inspect", None::<u8>).await?;
        let wrong = wrong.parse().map_err(|_| Error::unexpected_reply())?;
        Ok(((left > 0).then(|| Duration::from_millis(left)), wrong))
    }

    fn key(&self, subject: &str) -> KeyName {
        self.keyspace.key(subject).child("record")
    }

    async fn run(&self, subject: &str, action: &str, more: impl ToRedisArgs) -> Result<Reply> {
        let call = self.redis.script(&RECORD, [&self.key(subject)]);
        let call = call.arg((action, self.max_tries)).arg(more);
        let reply: Option<Reply> = call.run().await?;
        reply.ok_or_else(|| {
            let message = "the code is stored in a format that this release does not know";
            Error::new(ErrorKind::UnknownFormat, message)
        })
    }
}

struct WithOutcome<T>(&'static str, T);

impl<T> Labelled for WithOutcome<T> {
    fn label(&self) -> &'static str {
        self.0
    }
}
