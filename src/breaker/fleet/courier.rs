//! The one task that talks to Redis for a mirror.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::circuit::{Circuit, Grant};
use super::mirror::{Errand, Mirror};
use super::records::{BATCH, Operation, Order, Phase, Reading};
use crate::client::{Event, Listener, Topic};
use crate::runtime::timeout_at;

/// How often successes are reported for a failure rate. A tick with nothing to tell sends nothing.
const TICK: Duration = Duration::from_millis(500);
const SWEEP_PAUSE: Duration = Duration::from_secs(10);
/// A record expires unannounced, this long after its last change.
const MEMORY: Duration = Duration::from_secs(3600);

struct Courier {
    mirror: Arc<Mirror>,
    listener: Listener,
    survey: Option<Survey>,
    /// Keeps surveys that fail, or that stand in for announcements, from following each other closely.
    next_poll: Instant,
    next_sweep: Instant,
    /// Reports and readings that can wait, and so are queued only when there is room in a batch.
    unhurried: Vec<Arc<Circuit>>,
}

/// A reading of the whole list.
struct Survey {
    start: Instant,
    /// `None` after the last page.
    cursor: Option<u64>,
    /// The errands to go until the records of the latest page have been read.
    unread: usize,
}

/// Ends once the mirror `is_unused`, and what was queued has gone out.
pub(super) async fn run(mirror: Arc<Mirror>, is_unused: CancellationToken) {
    let (mut courier, mut next_tick) = (Courier::new(mirror), Instant::now() + TICK);
    while !is_unused.is_cancelled() {
        let now = Instant::now();
        if now >= next_tick {
            courier.tick(now);
            next_tick = now + TICK;
        }
        courier.fill_batch(now).await;
        let errands = courier.mirror.take_batch();
        if let Some(survey) = &mut courier.survey {
            survey.unread = survey.unread.saturating_sub(errands.len());
        }
        if !errands.is_empty() {
            deliver(&courier.mirror, errands).await;
        } else if courier.survey.is_none() && courier.unhurried.is_empty() {
            let work = timeout_at(next_tick, courier.mirror.has_work.notified());
            is_unused.run_until_cancelled(work).await;
        }
        // In an outage nothing above has to wait.
        tokio::task::yield_now().await;
    }
    drop(courier.listener);
    while courier.mirror.backlog() > 0 {
        deliver(&courier.mirror, courier.mirror.take_batch()).await;
    }
}

impl Courier {
    fn new(mirror: Arc<Mirror>) -> Self {
        let (records, hearer) = (&mirror.records, Arc::clone(&mirror));
        let topic = Topic::Channel(Bytes::copy_from_slice(records.channel.as_ref()));
        Self {
            listener: records
                .redis
                .listen(topic, move |event| hear(&hearer, event)),
            mirror,
            survey: None,
            next_poll: Instant::now(),
            next_sweep: Instant::now() + SWEEP_PAUSE,
            unhurried: Vec::new(),
        }
    }

    fn tick(&mut self, now: Instant) {
        if self.listener.confirmed_at().is_none() && self.survey.is_none() && now >= self.next_poll
        {
            self.mirror.has_gap.store(true, SeqCst);
        }
        if !self.unhurried.is_empty() {
            return;
        }
        self.unhurried = self.mirror.take_deferred();
        for circuit in &self.unhurried {
            circuit.view.lock().is_deferred = false;
        }
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_PAUSE;
            self.mirror.drop_idle(now);
            let forgotten = now
                .checked_sub(MEMORY)
                .map(|since| self.mirror.unheard(since));
            self.unhurried.extend(forgotten.unwrap_or_default());
        }
    }

    async fn fill_batch(&mut self, now: Instant) {
        let mirror = &*self.mirror;
        let may_survey =
            self.survey.is_none() && (now >= self.next_poll || mirror.outage().is_none());
        if may_survey && mirror.has_gap.swap(false, SeqCst) {
            self.survey = Some(Survey {
                start: now,
                cursor: Some(0),
                unread: 0,
            });
        }
        if mirror.backlog() < BATCH {
            self.advance_survey().await;
        }
        let room = BATCH.saturating_sub(self.mirror.backlog());
        let rest = self.unhurried.len().saturating_sub(room);
        for circuit in self.unhurried.drain(rest..) {
            self.mirror.sync(&circuit);
        }
    }

    async fn advance_survey(&mut self) {
        let (mirror, Some(survey)) = (&self.mirror, &mut self.survey) else {
            return;
        };
        let start = survey.start;
        let pause = match survey.cursor {
            Some(cursor) => match mirror.records.page(cursor).await {
                Ok((next, keys)) => {
                    mirror.set_outage(None);
                    keys.iter().for_each(|key| mirror.look_at(key));
                    survey.cursor = Some(next).filter(|next| *next != 0);
                    survey.unread = mirror.backlog();
                    return;
                }
                Err(error) => {
                    mirror.set_outage(Some(&error));
                    TICK
                }
            },
            None if survey.unread > 0 => return,
            // A record that has left the list is gone, and its circuit has to learn that.
            None => {
                self.unhurried.extend(mirror.unheard(start));
                (start.elapsed() * 20).clamp(TICK, SWEEP_PAUSE)
            }
        };
        (self.survey, self.next_poll) = (None, Instant::now() + pause);
        mirror.loading.cancel();
    }
}

fn hear(mirror: &Mirror, event: Event<'_>) {
    let Event::Message { payload, .. } = event else {
        mirror.has_gap.store(true, SeqCst);
        return mirror.has_work.notify_one();
    };
    let members = payload.split(|&byte| byte == b' ');
    for key in members.filter_map(|member| mirror.records.listed_key(member)) {
        mirror.look_at(&key);
    }
}

async fn deliver(mirror: &Mirror, errands: Vec<Errand>) {
    let order = |Errand {
                     circuit, operation, ..
                 }: &Errand| match *operation {
        Some((operation, epoch)) => Order::new(&circuit.key, operation, epoch),
        None => {
            let mut view = circuit.view.lock();
            view.queued = None;
            view.take_report(&circuit.key)
        }
    };
    let orders = Vec::from_iter(errands.iter().map(order));
    let readings = mirror.records.run(&orders).await;
    mirror.set_outage(readings.as_ref().err());
    let mut readings = readings.unwrap_or_default().into_iter();
    for (mut errand, order) in errands.into_iter().zip(orders) {
        let reading = readings.next();
        match reading.and_then(|it| it.inspect_err(|error| mirror.log(error)).ok()) {
            Some(reading) => take_in(mirror, &mut errand, order.operation, reading),
            None if order.report.failures > 0 => mirror.judge_alone(&errand.circuit),
            None => {}
        }
    }
}

fn take_in(mirror: &Mirror, errand: &mut Errand, operation: Operation, reading: Reading) {
    let circuit = &errand.circuit;
    let mut view = circuit.view.lock();
    view.adopt(reading, Instant::now());
    let has_more = view.has_streak_to_end();
    drop(view);
    circuit.changed.notify_waiters();
    if has_more {
        mirror.sync(circuit);
    }
    if let Some(grant) = errand.grant.take() {
        let _ = grant.send(match reading.has_moved {
            true => Grant::Given {
                epoch: reading.epoch,
            },
            false => Grant::Refused,
        });
    }
    match reading.phase {
        _ if !reading.has_moved || operation == Operation::Reopen(Duration::ZERO) => {}
        Phase::Open => mirror.note_change("opened"),
        Phase::Closed => mirror.note_change("closed"),
        _ => {}
    }
}
