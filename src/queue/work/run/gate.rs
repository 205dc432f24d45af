//! Holds a job back while its ordering key is over its quota, or its breaker is open.
//!
//! Such a job goes back to Redis with the time at which it may start. So it needs no slot and no
//! polling, and as the front of its key's line it keeps the rest waiting.

use std::any::Any;
#[cfg(feature = "rate-limit")]
use std::sync::Arc;
use std::time::Duration;

use super::report::Verdict;
#[cfg(feature = "breaker")]
use crate::breaker::{Admission, Breaker, BreakerPermit};
use crate::client::millis;
use crate::error::{Error, ErrorKind, Result};
use crate::queue::limits::YEAR;
use crate::queue::work::handler::reason;
use crate::queue::work::job::Job;
#[cfg(feature = "rate-limit")]
use crate::rate_limit::{Attempt, Decision, Quota, RateLimiter};
use crate::telemetry::LogThrottle;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A quota of 0 never has room, but the next look may choose another.
const PAUSE_WITHOUT_QUOTA: Duration = Duration::from_secs(60);

#[cfg(feature = "rate-limit")]
type ChooseQuotas = dyn Fn(&dyn Any) -> Vec<Quota> + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct KeyGate {
    #[cfg(feature = "rate-limit")]
    pub(crate) limit: Option<(RateLimiter, Arc<ChooseQuotas>)>,
    #[cfg(feature = "breaker")]
    pub(crate) breaker: Option<Breaker>,
}

/// What a job asks of the gate. It does not borrow the job, whose value need not be `Sync`.
pub(super) struct Request {
    #[cfg(feature = "rate-limit")]
    attempt: Option<Attempt>,
    #[cfg(feature = "breaker")]
    breaker: Option<(Breaker, String)>,
}

/// What a job that may start has been given.
pub(super) struct Passage {
    #[cfg(feature = "rate-limit")]
    unit: Option<Decision>,
    #[cfg(feature = "breaker")]
    permit: Option<BreakerPermit>,
}

impl KeyGate {
    pub(crate) fn check(&self) -> Result<()> {
        #[cfg(feature = "rate-limit")]
        if let Some((limiter, _)) = &self.limit {
            limiter.clone().validate()?;
        }
        #[cfg(feature = "breaker")]
        self.breaker.clone().map(Breaker::validate).transpose()?;
        Ok(())
    }

    fn is_in_use(&self) -> bool {
        let options = [
            #[cfg(feature = "rate-limit")]
            self.limit.is_some(),
            #[cfg(feature = "breaker")]
            self.breaker.is_some(),
        ];
        options.contains(&true)
    }

    /// `None` if nothing can hold the job back.
    pub(super) fn key_of(&self, job: &Job<Vec<u8>>, log: &LogThrottle) -> Option<String> {
        let key = self.is_in_use().then(|| job.ordering_key())?;
        if key.is_none() && log.is_due() {
            let id = job.id();
            tracing::warn!(%id, "a job has no ordering key, so no key's quota or breaker holds it back");
        }
        key.map(str::to_owned)
    }

    pub(super) fn request(&self, _key: &str, _job: &dyn Any) -> Request {
        Request {
            #[cfg(feature = "rate-limit")]
            attempt: (self.limit.as_ref())
                .map(|(limiter, choose)| limiter.attempt(_key).quotas(choose(_job)).estimate(1)),
            #[cfg(feature = "breaker")]
            breaker: self.breaker.clone().map(|it| (it, _key.to_owned())),
        }
    }
}

debug_fields!(KeyGate, |it| is_in_use: it.is_in_use());

impl Request {
    /// The breaker goes first, so that a key that is open uses none of its quota.
    pub(super) async fn ask(self) -> Result<Box<Passage>, Verdict> {
        #[cfg(feature = "breaker")]
        let permit = match self.breaker {
            Some((breaker, key)) => match breaker.acquire(key).await.map_err(cannot_ask)? {
                Admission::Permit(permit) => Some(permit),
                Admission::Wait(left) => return Err(wait(left)),
            },
            None => None,
        };
        #[cfg(feature = "rate-limit")]
        let unit = match self.attempt {
            Some(attempt) => match attempt.check().await.map_err(cannot_ask)? {
                decision if decision.is_allowed() => Some(decision),
                refusal => return Err(wait(pause_after(&refusal))),
            },
            None => None,
        };
        Ok(Box::new(Passage {
            #[cfg(feature = "rate-limit")]
            unit,
            #[cfg(feature = "breaker")]
            permit,
        }))
    }
}

#[cfg(feature = "rate-limit")]
fn pause_after(refusal: &Decision) -> Duration {
    let pause = refusal.retry_after().unwrap_or_default();
    match refusal
        .usages()
        .iter()
        .any(|usage| usage.quota().limit() == 0)
    {
        true => pause.min(PAUSE_WITHOUT_QUOTA),
        false => pause,
    }
}

fn wait(pause: Duration) -> Verdict {
    Verdict::Postponed(millis(pause.min(YEAR)))
}

/// A quota that is wrong for this job fails the job, and not the worker.
fn cannot_ask(error: Error) -> Verdict {
    match error.kind() {
        ErrorKind::Config | ErrorKind::InvalidInput => {
            Verdict::Failed(reason(error.to_string()), None)
        }
        _ => wait(PAUSE_AFTER_FAILURE),
    }
}

impl Passage {
    /// A failure is counted before the job's report, so that its retry meets the breaker as it then is.
    pub(super) async fn end(self: Box<Self>, _verdict: &Verdict) {
        #[cfg(feature = "rate-limit")]
        if let (Some(unit), Verdict::Released) = (self.unit, _verdict) {
            // The job never began. After an outage the limiter tries again by itself.
            let _ = unit.settle(0).await;
        }
        #[cfg(feature = "breaker")]
        match (self.permit, _verdict) {
            (Some(permit), Verdict::Done | Verdict::DoneWith(_)) => permit.success().await,
            (Some(permit), Verdict::Failed(..)) => permit.failure().await,
            _ => {}
        }
    }
}
