//! Keeps this instance's picture of every key in step with the other instances.
//!
//! Calls are decided from memory, by each key's `circuit`. The `mirror` holds the circuits, and the
//! queue of what to tell Redis. One `courier` takes that to the `records` there, a batch at a time, so
//! replies cannot overtake each other. A record that changes is announced, and every courier reads it.
//! After a gap in the announcements, a courier reads all the records on the list.

mod circuit;
mod courier;
mod mirror;
mod records;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use circuit::Grant;
pub(super) use circuit::{Circuit, Gate, Probe};
pub(super) use mirror::Answered;
use mirror::Mirror;
pub(super) use records::{Operation, Phase, Reading, Records};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::rules::Rules;
use crate::client::{KeyName, Keyspace, Redis};
use crate::error::Error;
use crate::naming::LayerKeys;
use crate::runtime::timeout;

/// A prober that dies is replaced after this long.
pub(super) const PROBE_LEASE: Duration = Duration::from_secs(3);

/// What the breakers of one name on one handle share.
pub(super) struct Fleet {
    mirror: Arc<Mirror>,
    pub(super) layer_keys: Arc<LayerKeys>,
    /// Started by the first call, so a breaker that only an operator uses never subscribes.
    courier: OnceLock<DropGuard>,
}

impl Fleet {
    pub(super) fn of(redis: &Redis, name: &str) -> Arc<Self> {
        let keyspace = Keyspace::new(redis, "breaker1", name);
        let layer_keys = LayerKeys::of(redis, &keyspace);
        redis.commons().get(&keyspace.root(), || Self {
            mirror: Arc::new(Mirror::new(Records::new(redis, &keyspace, name))),
            layer_keys,
            courier: OnceLock::new(),
        })
    }

    pub(super) fn records(&self) -> &Records {
        &self.mirror.records
    }

    pub(super) fn redis(&self) -> &Redis {
        &self.records().redis
    }

    pub(super) async fn circuit(&self, key: &KeyName) -> Arc<Circuit> {
        self.load().await;
        self.mirror.circuit(key)
    }

    /// Why Redis cannot be asked, if the last try failed.
    pub(super) async fn outage(&self) -> Option<Error> {
        self.load().await;
        self.mirror.outage()
    }

    async fn load(&self) {
        if !self.mirror.is_loaded() {
            self.courier.get_or_init(|| {
                let is_unused = CancellationToken::new();
                let running = courier::run(Arc::clone(&self.mirror), is_unused.clone());
                self.redis().spawn_untracked(running);
                is_unused.drop_guard()
            });
            Box::pin(self.wait_for(self.mirror.loading.clone())).await;
            self.mirror.note_loaded();
        }
    }

    /// Makes a change that did not go through the courier known here, ahead of its announcement.
    pub(super) async fn catch_up(&self, key: &KeyName) {
        if self.courier.get().is_some() {
            self.wait_for(self.mirror.sync(&self.mirror.circuit(key)))
                .await;
        }
    }

    pub(super) async fn wait_for(&self, answered: Answered) {
        let _ = timeout(self.redis().timeout(), answered.cancelled()).await;
    }

    /// Counts the outcome of a call that was no probe.
    pub(super) fn record(
        &self,
        circuit: &Arc<Circuit>,
        generation: u64,
        rules: &Rules,
        has_failed: bool,
    ) -> Option<Answered> {
        let mut view = circuit.view.lock();
        if !view.record(generation, rules, has_failed, Instant::now()) {
            return None;
        }
        if !has_failed && !view.has_streak_to_end() {
            if rules.rate.is_some() && !std::mem::replace(&mut view.is_deferred, true) {
                self.mirror.defer(circuit);
            }
            return None;
        }
        drop(view);
        let answered = self.mirror.sync(circuit);
        if has_failed && self.mirror.outage().is_some() {
            self.mirror.judge_alone(circuit);
            return None;
        }
        has_failed.then_some(answered)
    }

    pub(super) async fn ask_for_probe(&self, circuit: &Arc<Circuit>) -> Grant {
        let granted = self.mirror.ask_for_probe(circuit).await;
        granted.unwrap_or(Grant::Unknown)
    }

    /// False once the key has moved on.
    pub(super) fn renew_probe(&self, circuit: &Arc<Circuit>, probe: Probe) -> bool {
        let is_current = circuit.view.lock().renew_probe(probe, Instant::now());
        if let Some(epoch) = probe.epoch.filter(|_| is_current) {
            self.mirror.send(circuit, Operation::Renew, epoch);
        }
        is_current
    }

    pub(super) fn end_probe(
        &self,
        circuit: &Arc<Circuit>,
        probe: Probe,
        verdict: Operation,
    ) -> Option<Answered> {
        circuit
            .view
            .lock()
            .end_probe(probe, verdict, Instant::now());
        circuit.changed.notify_waiters();
        let answered = self.mirror.send(circuit, verdict, probe.epoch?);
        self.mirror.outage().is_none().then_some(answered)
    }
}
