//! Endings that Redis missed, and that are written when it is back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::claim::{Calls, Settlement};
use crate::client::{Backoff, Redis};
use crate::error::{Error, ErrorKind, Result};
use crate::shutdown::{Owner, Work};
use crate::telemetry;

pub(crate) const OUTCOME_METRIC: &str = "redis_layers_idempotency_requests_total";

/// With this many waiting, no further claim is sent. So the ending of a claim is never dropped.
const MAX_WAITING: usize = 65_536;

/// A response is kept while fewer than this many wait, or while they fit into this many bytes.
const MIN_RESPONSES: usize = 1024;
const MAX_RESPONSE_BYTES: usize = 64 << 20;

/// What is sent at once.
const ROUND_SIZE: usize = 256;
const ROUND_BYTES: usize = 1 << 20;

/// How long an ending is tried for at least, and at most once its layer has been dropped.
const MIN_PATIENCE: Duration = Duration::from_secs(600);

pub(crate) struct LateEndings {
    redis: Redis,
    /// Endings that are on time use these calls too.
    pub(crate) calls: Calls,
    name: Arc<str>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Late>,
    /// These three also count the round that is being sent.
    waiting: usize,
    responses: usize,
    bytes: usize,
}

struct Late {
    settlement: Settlement,
    since: Instant,
    _work: Work,
}

impl LateEndings {
    pub(crate) fn new(redis: &Redis, name: &str) -> Arc<Self> {
        Arc::new(Self {
            redis: redis.clone(),
            calls: Calls::endings(redis),
            name: name.into(),
            state: Mutex::default(),
        })
    }

    /// Fails if there would be no room to undo another claim.
    pub(crate) fn check_room(&self) -> Result<()> {
        if self.state.lock().waiting < MAX_WAITING {
            return Ok(());
        }
        let message = "Redis has yet to record how many earlier requests ended";
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Without a claim in Redis, nothing is left wrong there if the ending is dropped.
    pub(crate) fn add(self: &Arc<Self>, mut settlement: Settlement, may_hold_claim: bool) {
        let mut state = self.state.lock();
        if !may_hold_claim && state.waiting >= MAX_WAITING / 2 {
            return self.count_unsettled();
        }
        if state.responses >= MIN_RESPONSES && state.bytes + settlement.size() > MAX_RESPONSE_BYTES
        {
            settlement.drop_response();
        }
        state.waiting += 1;
        state.responses += usize::from(settlement.size() > 0);
        state.bytes += settlement.size();
        state.queue.push_back(Late {
            settlement,
            since: Instant::now(),
            _work: self.redis.tracker().begin(Owner::Idempotency),
        });
        let is_first = state.waiting == 1;
        drop(state);
        if is_first {
            self.redis.spawn_untracked(Arc::clone(self).write_all());
        }
    }

    async fn write_all(self: Arc<Self>) {
        let mut backoff = Backoff::new();
        loop {
            let round = self.next_round();
            let is_dropped = Arc::strong_count(&self) == 1;
            let writes = round.iter().map(|late| self.write(late, is_dropped));
            let are_over = join_all(writes.collect::<Vec<_>>()).await;
            let is_stuck = !are_over.contains(&true);
            if self.end_round(round, are_over) == 0 {
                return;
            }
            if is_stuck {
                backoff.pause().await;
            } else {
                backoff = Backoff::new();
            }
        }
    }

    fn next_round(&self) -> Vec<Late> {
        let (mut state, mut round, mut bytes) = (self.state.lock(), Vec::new(), 0);
        while round.len() < ROUND_SIZE
            && bytes < ROUND_BYTES
            && let Some(late) = state.queue.pop_front()
        {
            bytes += late.settlement.size();
            round.push(late);
        }
        round
    }

    /// False if it is to be tried again.
    async fn write(&self, late: &Late, is_dropped: bool) -> bool {
        let Err(error) = late.settlement.write(&self.calls).await else {
            return true;
        };
        let age = late.since.elapsed();
        let still_matters = !is_dropped && age < late.settlement.claim_lasts;
        if error.is_outage() && (age < MIN_PATIENCE || still_matters) {
            return false;
        }
        tracing::debug!(%error, "cannot record how a request ended");
        self.count_unsettled();
        true
    }

    /// What failed goes to the back, so that a dead shard holds up no other. Gives how many wait.
    fn end_round(&self, round: Vec<Late>, are_over: Vec<bool>) -> usize {
        let mut state = self.state.lock();
        for (late, is_over) in round.into_iter().zip(are_over) {
            if is_over {
                state.waiting -= 1;
                state.responses -= usize::from(late.settlement.size() > 0);
                state.bytes -= late.settlement.size();
            } else {
                state.queue.push_back(late);
            }
        }
        if state.waiting == 0 {
            state.queue = VecDeque::new();
        }
        state.waiting
    }

    fn count_unsettled(&self) {
        telemetry::count(OUTCOME_METRIC, &self.name, "unsettled");
    }
}
