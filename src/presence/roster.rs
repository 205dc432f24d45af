//! The members that this process keeps in each room.
//!
//! Joining and leaving change the roster at once. One task for each room then tells Redis, one call at
//! a time, and renews the lease. If Redis has forgotten the process, the task joins everyone anew.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::rooms::{CHANGE_COST, Rooms, Standing, Step, Update, Updated};
use crate::client::{Backoff, KeyName, LARGE, urgently};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::timeout_at;
use crate::shutdown::{Owner, Work};
use crate::telemetry::{self, OperationSpan};

pub(super) const METRIC: &str = "redis_layers_presence_total";

const PROLONG_KEYS_AFTER: Duration = Duration::from_secs(60);

/// What the changes of one call may cost, before its last one.
const MAX_CALL_COST: usize = LARGE * 3 / 4;

type Answer = oneshot::Sender<Result<()>>;

pub(super) struct Roster {
    pub(super) rooms: Rooms,
    by_room: Mutex<HashMap<KeyName, Room>>,
    /// All rooms count their renewals from here, so that those fall into the same batches.
    began_at: Instant,
}

#[derive(Default)]
struct Room {
    members: HashMap<Arc<str>, Local>,
    /// The members of which Redis has yet to be told, in order, and who waits for that.
    due: VecDeque<Arc<str>>,
    waiting: HashMap<Arc<str>, Vec<Answer>>,
    changed: Arc<Notify>,
    /// A shutdown waits until Redis has been told.
    work: Option<Work>,
}

struct Local {
    guards: usize,
    data: Bytes,
    is_admitted: bool,
}

/// Keeps a member in its room until it is dropped. A member with several stays until the last.
#[must_use = "dropping it leaves the room"]
pub struct Membership {
    roster: Arc<Roster>,
    room: KeyName,
    id: Option<Arc<str>>,
}

impl Membership {
    /// Leaves as dropping does, and waits until Redis knows.
    ///
    /// # Errors
    ///
    /// After an [outage](Error::is_outage), Redis is told when it is back.
    pub async fn leave(mut self) -> Result<()> {
        let (answer, told) = oneshot::channel();
        self.let_go(Some(answer));
        let span = OperationSpan::new("presence", "leave", &self.roster.rooms.name);
        span.run(async { told.await.unwrap_or(Ok(())) }).await
    }

    fn let_go(&mut self, answer: Option<Answer>) {
        let mut by_room = self.roster.by_room.lock();
        let Some((id, room)) = self.id.take().zip(by_room.get_mut(&self.room)) else {
            return;
        };
        if let Some(local) = room.members.get_mut(&id) {
            local.guards -= 1;
            if local.guards == 0 {
                room.members.remove(&id);
                self.roster.note_change(room, id, answer);
            }
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.let_go(None);
    }
}

debug_fields!(Membership, |it| name: it.roster.rooms.name);

impl Room {
    fn mark_due(&mut self, id: Arc<str>) -> &mut Vec<Answer> {
        self.waiting.entry(id).or_insert_with_key(|id| {
            self.due.push_back(Arc::clone(id));
            Vec::new()
        })
    }

    /// Fills `update` with the oldest changes, and gives those who wait for each.
    ///
    /// A full Redis refuses a call with a join in it, so after a refusal the leaves go alone.
    fn take_changes(&mut self, update: &mut Update, was_refused: bool) -> Vec<Vec<Answer>> {
        let (mut answers, mut cost, mut most) = (Vec::new(), 0, usize::MAX);
        if was_refused {
            let (due, stays) = (self.due.make_contiguous(), |id: &_| {
                self.members.contains_key(id)
            });
            due.sort_by_key(stays);
            if let leaves @ 1.. = due.partition_point(|id| !stays(id)) {
                most = leaves;
            }
        }
        while cost < MAX_CALL_COST
            && answers.len() < most
            && let Some(id) = self.due.pop_front()
        {
            let step = match self.members.get(&id) {
                Some(local) if local.is_admitted => Step::Rejoin(local.data.clone()),
                Some(local) => Step::Join(local.data.clone()),
                None => Step::Leave,
            };
            cost += CHANGE_COST + id.len() + step.data().len();
            answers.push(self.waiting.remove(&id).unwrap_or_default());
            update.changes.push((id, step));
        }
        answers
    }
}

impl Roster {
    pub(super) fn new(rooms: Rooms) -> Arc<Self> {
        Arc::new(Self {
            rooms,
            by_room: Mutex::default(),
            began_at: Instant::now(),
        })
    }

    pub(super) async fn join(
        self: &Arc<Self>,
        key: KeyName,
        id: &str,
        data: Bytes,
    ) -> Result<Membership> {
        let (id, (answer, told)) = (Arc::<str>::from(id), oneshot::channel());
        let is_new = {
            let mut by_room = self.by_room.lock();
            let is_new = !by_room.contains_key(&key);
            let room = by_room.entry(key.clone()).or_default();
            let local = room.members.entry(Arc::clone(&id)).or_insert(Local {
                guards: 0,
                data: Bytes::new(),
                is_admitted: false,
            });
            (local.guards, local.data) = (local.guards + 1, data);
            self.note_change(room, Arc::clone(&id), Some(answer));
            is_new
        };
        if is_new {
            let keeper = Keeper::new(Arc::clone(self), key.clone());
            self.rooms.redis().spawn_untracked(keeper.run());
        }
        let membership = Membership {
            roster: Arc::clone(self),
            room: key,
            id: Some(id),
        };
        told.await.map_err(|_| Error::unexpected_reply())??;
        Ok(membership)
    }

    fn note_change(&self, room: &mut Room, id: Arc<str>, answer: Option<Answer>) {
        room.mark_due(id).extend(answer);
        let tracker = self.rooms.redis().tracker();
        (room.work).get_or_insert_with(|| tracker.begin(Owner::Presence));
        room.changed.notify_one();
    }

    fn next_renewal(&self) -> Instant {
        let (now, period) = (Instant::now(), self.rooms.config().lease / 3);
        let into_period = (now - self.began_at).as_nanos() % period.as_nanos();
        now + period - Duration::from_nanos(into_period as u64)
    }
}

/// The task of one room.
struct Keeper {
    roster: Arc<Roster>,
    /// The next call. It keeps its changes while nobody knows whether Redis has made them.
    update: Update,
    renew_at: Instant,
    /// When the lease has run out, unless a call that failed has renewed it.
    lapses_at: Instant,
    keys_prolonged_at: Instant,
}

impl Keeper {
    fn new(roster: Arc<Roster>, room: KeyName) -> Self {
        let update = Update {
            room,
            instance: roster.rooms.redis().unique_token(),
            serial: 0,
            prolongs_keys: false,
            changes: Vec::new(),
        };
        Self {
            update,
            renew_at: roster.next_renewal(),
            lapses_at: Instant::now() + roster.rooms.config().lease,
            keys_prolonged_at: Instant::now(),
            roster,
        }
    }

    fn with_room<T>(&mut self, work: impl FnOnce(&mut Self, &mut Room) -> T) -> T {
        let roster = Arc::clone(&self.roster);
        let mut by_room = roster.by_room.lock();
        match by_room.get_mut(&self.update.room) {
            Some(room) => work(self, room),
            None => work(self, &mut Room::default()),
        }
    }

    async fn run(mut self) {
        let changed = self.with_room(|_, room| Arc::clone(&room.changed));
        let (mut backoff, mut was_refused) = (Backoff::new(), false);
        while !self.is_over() {
            // Changes that Redis refuses must not keep it from renewing the lease.
            let is_renewal_due = self.update.serial > 0 && Instant::now() >= self.renew_at;
            let mut answers = Vec::new();
            if self.update.changes.is_empty() && !(was_refused && is_renewal_due) {
                answers = self
                    .with_room(|keeper, room| room.take_changes(&mut keeper.update, was_refused));
            }
            if self.update.changes.is_empty() && !is_renewal_due {
                // Without a lease there is nothing to renew, and the time for that may have passed.
                if self.update.serial == 0 {
                    self.renew_at = self.roster.next_renewal();
                }
                let _ = timeout_at(self.renew_at, changed.notified()).await;
                continue;
            }
            let is_repeat = answers.is_empty() && !self.update.changes.is_empty();
            self.update.prolongs_keys = self.keys_prolonged_at.elapsed() > PROLONG_KEYS_AFTER;
            let updating = self.roster.rooms.update(self.update.clone());
            let is_join = |(_, step): &(_, Step)| matches!(step, Step::Join(_));
            let updated = match self.update.serial == 0 && self.update.changes.iter().all(is_join) {
                true => updating.await,
                // The call keeps or gives up a lease.
                false => urgently(updating).await,
            };
            was_refused = updated.is_err();
            match updated {
                Ok(updated) => {
                    self.with_room(|keeper, room| keeper.succeed(room, &updated, answers));
                    backoff = Backoff::new();
                }
                Err(error) => {
                    self.with_room(|keeper, room| keeper.fail(room, &error, answers, is_repeat));
                    backoff.pause().await;
                }
            }
        }
    }

    /// Takes the room off the roster once it has no members, and Redis knows that or has let them lapse.
    fn is_over(&self) -> bool {
        let mut by_room = self.roster.by_room.lock();
        let Some(room) = by_room.get_mut(&self.update.room) else {
            return true;
        };
        let is_told = room.due.is_empty() && self.update.changes.is_empty();
        if is_told {
            room.work = None;
        }
        let is_over = room.members.is_empty() && (is_told || Instant::now() > self.lapses_at);
        if is_over {
            by_room.remove(&self.update.room);
        }
        is_over
    }

    fn succeed(&mut self, room: &mut Room, updated: &Updated, answers: Vec<Vec<Answer>>) {
        let changes = std::mem::take(&mut self.update.changes);
        self.renew_at = self.roster.next_renewal();
        self.lapses_at = Instant::now() + self.roster.rooms.config().lease;
        if self.update.prolongs_keys {
            self.keys_prolonged_at = Instant::now();
        }
        if let Standing::Kept = updated.standing {
            self.update.serial += u64::from(!changes.is_empty());
        } else {
            self.update.instance = self.roster.rooms.redis().unique_token();
            self.update.serial = 0;
        }
        let mut answers = answers.into_iter();
        if let Standing::Forgotten = updated.standing {
            telemetry::count(METRIC, &self.roster.rooms.name, "rejoined");
            for (id, _) in changes {
                room.mark_due(id).extend(answers.next().unwrap_or_default());
            }
            for id in Vec::from_iter(room.members.keys().cloned()) {
                room.mark_due(id);
            }
            return;
        }
        for (id, step) in changes {
            let fits = !updated.refused.iter().any(|refused| *refused == *id);
            if let (Some(local), Step::Join(_)) = (room.members.get_mut(&id), step) {
                local.is_admitted |= fits;
            }
            let full = || Error::new(ErrorKind::Full, "the room has its `max_members`");
            for answer in answers.next().unwrap_or_default() {
                let _ = answer.send(if fits { Ok(()) } else { Err(full()) });
            }
        }
    }

    fn fail(&mut self, room: &mut Room, error: &Error, answers: Vec<Vec<Answer>>, is_repeat: bool) {
        if !is_repeat && !error.may_have_run() {
            for (id, _) in std::mem::take(&mut self.update.changes) {
                room.mark_due(id);
            }
        }
        let later = room.waiting.values_mut().map(std::mem::take);
        for answer in answers.into_iter().chain(later).flatten() {
            let _ = answer.send(Err(error.clone()));
        }
    }
}
