//! The circuits of one breaker in this instance, and what waits to go to Redis.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::circuit::{Circuit, Grant};
use super::records::{BATCH, Operation, Records};
use crate::client::KeyName;
use crate::error::Error;
use crate::shutdown::{Owner, Work};
use crate::telemetry::{self, LogThrottle};

const CHANGES: &str = "redis_layers_breaker_changes_total";

/// Beyond this many circuits, that of a healthy key lasts only as long as its call.
const MAX_HEALTHY: usize = 65_536;
/// With room for all that the list in Redis can hold.
const MAX_CIRCUITS: usize = MAX_HEALTHY + 100_000;

/// Cancelled once Redis has answered, or has failed to.
pub(crate) type Answered = CancellationToken;

pub(super) struct Errand {
    pub(super) circuit: Arc<Circuit>,
    /// With its epoch. `None` for the circuit's report, which is taken when it is sent.
    pub(super) operation: Option<(Operation, u64)>,
    pub(super) grant: Option<oneshot::Sender<Grant>>,
    _answered: DropGuard,
    _work: Work,
}

pub(super) struct Mirror {
    pub(super) records: Records,
    circuits: RwLock<HashMap<KeyName, Arc<Circuit>>>,
    errands: Mutex<VecDeque<Errand>>,
    deferred: Mutex<Vec<Arc<Circuit>>>,
    pub(super) has_work: Notify,
    /// The first reading of the list.
    pub(super) loading: Answered,
    is_loaded: AtomicBool,
    /// Announcements may have been missed.
    pub(super) has_gap: AtomicBool,
    outage: RwLock<Option<Error>>,
    change_log: LogThrottle,
    error_log: LogThrottle,
}

impl Mirror {
    pub(super) fn new(records: Records) -> Self {
        Self {
            records,
            circuits: RwLock::default(),
            errands: Mutex::default(),
            deferred: Mutex::default(),
            has_work: Notify::new(),
            loading: Answered::new(),
            is_loaded: AtomicBool::new(false),
            has_gap: AtomicBool::new(true),
            outage: RwLock::default(),
            change_log: LogThrottle::default(),
            error_log: LogThrottle::default(),
        }
    }

    pub(super) fn is_loaded(&self) -> bool {
        self.is_loaded.load(SeqCst)
    }

    pub(super) fn note_loaded(&self) {
        self.is_loaded.store(true, SeqCst);
    }

    pub(super) fn circuit(&self, key: &KeyName) -> Arc<Circuit> {
        self.circuit_within(key, MAX_HEALTHY)
    }

    fn circuit_within(&self, key: &KeyName, bound: usize) -> Arc<Circuit> {
        if let Some(circuit) = self.circuits.read().get(key) {
            return Arc::clone(circuit);
        }
        let (new, mut circuits) = (Arc::new(Circuit::new(key.clone())), self.circuits.write());
        if circuits.len() >= bound {
            return circuits.get(key).cloned().unwrap_or(new);
        }
        Arc::clone(circuits.entry(key.clone()).or_insert(new))
    }

    /// Reads a record that Redis has named.
    pub(super) fn look_at(&self, key: &KeyName) {
        self.sync(&self.circuit_within(key, MAX_CIRCUITS));
    }

    /// The circuits that matter, and of which Redis has said nothing `since`.
    pub(super) fn unheard(&self, since: Instant) -> Vec<Arc<Circuit>> {
        let circuits = self.circuits.read();
        let unheard = circuits.values().filter(|circuit| {
            let view = circuit.view.lock();
            view.is_notable() && view.heard_at < since
        });
        unheard.cloned().collect()
    }

    pub(super) fn drop_idle(&self, now: Instant) {
        let is_kept = |it: &Arc<Circuit>| Arc::strong_count(it) > 1 || !it.view.lock().is_idle(now);
        self.circuits.write().retain(|_, circuit| is_kept(circuit));
    }

    /// Sends the circuit's report, and reads its record.
    pub(super) fn sync(&self, circuit: &Arc<Circuit>) -> Answered {
        let mut view = circuit.view.lock();
        if let Some(answered) = &view.queued {
            return answered.clone();
        }
        let answered = self.enqueue(circuit, None, None);
        view.queued = (!answered.is_cancelled()).then(|| answered.clone());
        answered
    }

    pub(super) fn defer(&self, circuit: &Arc<Circuit>) {
        let mut deferred = self.deferred.lock();
        if deferred.len() < MAX_CIRCUITS {
            deferred.push(Arc::clone(circuit));
        }
    }

    pub(super) fn take_deferred(&self) -> Vec<Arc<Circuit>> {
        std::mem::take(&mut *self.deferred.lock())
    }

    pub(super) fn send(
        &self,
        circuit: &Arc<Circuit>,
        operation: Operation,
        epoch: u64,
    ) -> Answered {
        self.enqueue(circuit, Some((operation, epoch)), None)
    }

    pub(super) fn ask_for_probe(&self, circuit: &Arc<Circuit>) -> oneshot::Receiver<Grant> {
        let (grant, granted) = oneshot::channel();
        self.enqueue(circuit, Some((Operation::Probe, 0)), Some(grant));
        granted
    }

    fn enqueue(
        &self,
        circuit: &Arc<Circuit>,
        operation: Option<(Operation, u64)>,
        grant: Option<oneshot::Sender<Grant>>,
    ) -> Answered {
        let answered = Answered::new();
        let errand = Errand {
            circuit: Arc::clone(circuit),
            operation,
            grant,
            _answered: answered.clone().drop_guard(),
            _work: self.records.redis.tracker().begin(Owner::Breaker),
        };
        let mut errands = self.errands.lock();
        if errands.len() < 2 * MAX_CIRCUITS {
            errands.push_back(errand);
            self.has_work.notify_one();
        }
        answered
    }

    pub(super) fn backlog(&self) -> usize {
        self.errands.lock().len()
    }

    pub(super) fn take_batch(&self) -> Vec<Errand> {
        let mut errands = self.errands.lock();
        let count = errands.len().min(BATCH);
        errands.drain(..count).collect()
    }

    /// Why Redis could not be asked, if the last try failed.
    pub(super) fn outage(&self) -> Option<Error> {
        self.outage.read().clone()
    }

    pub(super) fn set_outage(&self, error: Option<&Error>) {
        *self.outage.write() = error.cloned();
        if let Some(error) = error {
            self.has_gap.store(true, SeqCst);
            self.log(error);
        }
    }

    pub(super) fn log(&self, error: &Error) {
        // The handle logs an outage once, for all patterns.
        if !error.is_outage() && self.error_log.is_due() {
            tracing::error!(breaker = %self.records.name, %error, "going on without Redis");
        }
    }

    pub(super) fn judge_alone(&self, circuit: &Circuit) {
        if circuit.view.lock().judge_alone(Instant::now()) {
            self.note_change("opened_locally");
        }
    }

    pub(super) fn note_change(&self, change: &'static str) {
        telemetry::count(CHANGES, &self.records.name, change);
        if change != "closed" && self.change_log.is_due() {
            tracing::warn!(breaker = %self.records.name, change, "calls keep failing, so a key is open");
        }
    }
}
