//! One call's leave to go, and the way back for its outcome.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::fleet::{Answered, Circuit, Operation, PROBE_LEASE, Probe};
use super::handle::{Breaker, CALLS};
use crate::runtime::{OwnedTask, sleep};
use crate::telemetry::{self, Labelled};

/// What a [`Breaker`] says to a call.
#[derive(Debug)]
#[must_use = "the call may have been refused"]
#[non_exhaustive]
pub enum Admission {
    /// The call may go.
    Permit(BreakerPermit),
    /// The key is open, or another call is its probe. Ask again after this time, or when
    /// [`Breaker::ready`] returns. For a key that is forced open, it is `open_for`.
    Wait(Duration),
}

impl Labelled for Admission {
    fn label(&self) -> &'static str {
        match self {
            Self::Permit(permit) if permit.is_probe() => "probe",
            Self::Permit(_) => "allowed",
            Self::Wait(_) => "refused",
        }
    }
}

/// Leave for one call. Report its [`success`](Self::success) or [`failure`](Self::failure).
///
/// A permit that is dropped counts as neither, and if it was the probe, another may go at once. A report
/// changes nothing if the key's state has changed since the permit was given.
#[must_use = "the breaker learns nothing unless the call's outcome is reported"]
pub struct BreakerPermit {
    breaker: Breaker,
    circuit: Arc<Circuit>,
    generation: u64,
    /// With the task that keeps its lease.
    probe: Option<(Probe, OwnedTask<()>)>,
    is_reported: bool,
}

impl BreakerPermit {
    pub(super) fn new(breaker: &Breaker, circuit: &Arc<Circuit>, generation: u64) -> Self {
        Self {
            breaker: breaker.clone(),
            circuit: Arc::clone(circuit),
            generation,
            probe: None,
            is_reported: false,
        }
    }

    pub(super) fn probe(breaker: &Breaker, circuit: &Arc<Circuit>, probe: Probe) -> Self {
        let renewing = keep_lease(breaker.clone(), Arc::clone(circuit), probe);
        let renewing = breaker.fleet.redis().spawn_untracked(renewing);
        let mut permit = Self::new(breaker, circuit, probe.generation);
        permit.probe = Some((probe, renewing.owned()));
        permit
    }

    /// Whether this call alone decides if its key closes.
    pub fn is_probe(&self) -> bool {
        self.probe.is_some()
    }

    /// Reports that the call worked. Only a probe waits for Redis.
    pub async fn success(self) {
        self.finish(false).await;
    }

    /// Reports that the call failed, and waits until this instance knows whether that opened the key.
    pub async fn failure(self) {
        self.finish(true).await;
    }

    pub(super) async fn finish(mut self, has_failed: bool) {
        if let Some(answered) = self.report(has_failed) {
            self.breaker.fleet.wait_for(answered).await;
        }
    }

    /// Gives what the caller should wait for, if anything.
    pub(super) fn report(&mut self, has_failed: bool) -> Option<Answered> {
        self.is_reported = true;
        let Breaker { fleet, rules } = &self.breaker;
        let outcome = if has_failed { "failure" } else { "success" };
        telemetry::count(CALLS, self.breaker.name(), outcome);
        match self.probe.take() {
            Some((probe, _)) if has_failed => {
                fleet.end_probe(&self.circuit, probe, Operation::Reopen(rules.open_for))
            }
            Some((probe, _)) => fleet.end_probe(&self.circuit, probe, Operation::Close),
            None => fleet.record(&self.circuit, self.generation, rules, has_failed),
        }
    }
}

impl Drop for BreakerPermit {
    fn drop(&mut self) {
        if !self.is_reported {
            telemetry::count(CALLS, self.breaker.name(), "uncounted");
        }
        if let Some((probe, _)) = self.probe.take() {
            let give_back = Operation::Reopen(Duration::ZERO);
            (self.breaker.fleet).end_probe(&self.circuit, probe, give_back);
        }
    }
}

debug_fields!(BreakerPermit, |it| breaker: it.breaker.name(), is_probe: it.is_probe());

/// The last lease ends at about the probe's timeout.
async fn keep_lease(breaker: Breaker, circuit: Arc<Circuit>, probe: Probe) {
    let (pause, start) = (PROBE_LEASE / 3, Instant::now());
    while start.elapsed() + PROBE_LEASE < breaker.rules.probe_timeout {
        sleep(pause).await;
        if !breaker.fleet.renew_probe(&circuit, probe) {
            return;
        }
    }
}
