//! An estimate that was taken from a budget, until the real cost replaces it.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::share::Share;
use crate::client::retry;
use crate::error::{Error, ErrorKind, Result};
use crate::rate_limit::usage::Usages;
use crate::shutdown::Owner;
use crate::telemetry::{self, OperationSpan};

const SETTLEMENTS: &str = "redis_layers_rate_limit_settlements_total";

/// A receipt in Redis lasts three times as long, so it is there for the last try.
const RETRY_FOR: Duration = Duration::from_secs(60);

/// The outcome of the latest try, once there has been one.
type Progress = watch::Receiver<Option<Result<Usages>>>;

pub(crate) struct Reservation {
    share: Share,
    /// The real cost so far. It is settled on drop, unless that was done before.
    added_up: Mutex<Option<u64>>,
    settlement: OnceLock<Progress>,
}

impl Reservation {
    pub(crate) fn new(share: Share) -> Self {
        Self {
            share,
            added_up: Mutex::new(None),
            settlement: OnceLock::new(),
        }
    }

    pub(crate) fn limiter_name(&self) -> &str {
        self.share.limiter.name()
    }

    pub(crate) fn add(&self, units: u64) {
        let mut added_up = self.added_up.lock();
        *added_up = Some(added_up.unwrap_or(0).saturating_add(units));
    }

    /// Says how the budget stands then, unless nothing changed. Only the first `cost` counts.
    pub(crate) async fn settle(&self, cost: u64) -> Result<Usages> {
        let mut progress = self.start(cost).clone();
        let outcome = progress.wait_for(Option::is_some).await;
        let outcome = outcome.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| {
            let error = Error::new(ErrorKind::Unavailable, "the runtime is shutting down");
            Err(error.with_may_have_run(true))
        })
    }

    /// A task does the work, so that it outlasts its caller and a shutdown waits for it.
    fn start(&self, cost: u64) -> &Progress {
        self.settlement.get_or_init(|| {
            let (report, progress) = watch::channel(None);
            if cost == self.share.cost {
                report.send_replace(Some(Ok(Usages::new())));
            } else {
                let span = OperationSpan::new("rate_limit", "settle", self.limiter_name());
                let settling = keep_settling(self.share.clone(), cost, report);
                self.share
                    .limiter
                    .redis()
                    .spawn(Owner::RateLimit, span.run(settling));
            }
            progress
        })
    }
}

async fn keep_settling(
    share: Share,
    cost: u64,
    report: watch::Sender<Option<Result<Usages>>>,
) -> Result<()> {
    let (limiter, start) = (&share.limiter, Instant::now());
    let token = limiter.redis().unique_token();
    let receipt = share.budget.key.child(format!("s{token}"));
    let should_retry = |error: &Error| {
        report.send_replace(Some(Err(error.clone())));
        error.is_outage() && start.elapsed() < RETRY_FOR
    };
    match retry(|| share.settle(cost, &receipt), should_retry).await {
        Ok(usages) => {
            telemetry::count(SETTLEMENTS, limiter.name(), "settled");
            report.send_replace(Some(Ok(usages)));
            Ok(())
        }
        Err(error) => {
            telemetry::count(SETTLEMENTS, limiter.name(), "failed");
            if limiter.0.shared.log.is_due() {
                tracing::warn!(limiter = %limiter.name(), %error, "a cost could not be settled");
            }
            Err(error)
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(cost) = *self.added_up.get_mut() {
            self.start(cost);
        }
    }
}

// No panic can leave it half changed, and a `Decision` has always been unwind safe.
impl UnwindSafe for Reservation {}
impl RefUnwindSafe for Reservation {}

debug_fields!(Reservation, |it| limiter: it.limiter_name(), estimate: it.share.cost);
