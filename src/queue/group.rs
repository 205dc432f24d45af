//! One group's view of a queue: its place, its figures and its dead letters.

use std::fmt;
use std::sync::Arc;

use redis::{FromRedisValue, ToRedisArgs};

use super::dead_letter::DeadLetter;
use super::job_id::JobId;
use super::limits::{check_name, check_page};
use super::reliable::Queue;
use super::stats::GroupStats;
use super::store::{MAX_MOVED_BYTES, Store};
use crate::client::{Call, Script};
use crate::error::{Error, ErrorKind, Result};

static CREATE: Script = Script::new(lua!("queue/lua/admin/create_group.lua"));
static DELETE: Script = Script::new(lua!("queue/lua/admin/delete_group.lua"));
static PAUSE: Script = Script::new(lua!("queue/lua/admin/pause.lua"));
static REPLAY: Script = Script::new(lua!("queue/lua/admin/replay.lua"));
static STATS: Script = Script::new(lua!("queue/lua/admin/stats.lua"));
static DEAD_LETTERS: Script = Script::new(lua!("queue/lua/admin/dead_letters.lua"));
static REQUEUE: Script = Script::new(lua!("queue/lua/admin/requeue.lua"));
static REQUEUE_ALL: Script = Script::new(lua!("queue/lua/admin/requeue_all.lua"));
static DISCARD: Script = Script::new(lua!("queue/lua/admin/discard.lua"));

/// The workers that share one copy of a queue's jobs. Each group has its own progress, retries and
/// dead letters. Made by [`Queue::group`].
///
/// If the queue has groups and this is not one of them, the calls about its jobs fail with
/// [`InvalidInput`](ErrorKind::InvalidInput).
pub struct Group<T> {
    pub(super) queue: Queue<T>,
    pub(super) name: Arc<str>,
    pub(super) store: Store,
}

impl<T: 'static> Queue<T> {
    /// The group called `name`: its figures, its dead letters and its place in the queue.
    pub fn group(&self, name: &str) -> Group<T> {
        Group {
            queue: self.clone(),
            name: name.into(),
            store: self.store().of_group(name),
        }
    }
}

impl Store {
    /// For a group's store. Says whether there is upkeep to do.
    pub(super) async fn create_group(&self, name: &str) -> Result<bool> {
        let call = self.redis.script(&CREATE, self.keys_with_tracked());
        call.arg(name).run().await
    }
}

impl<T: 'static> Group<T> {
    /// Makes the queue keep jobs for this group from now on. It starts with those that another
    /// group has yet to finish, and with those that are retained.
    ///
    /// A worker does this when it starts. Call it for a group whose workers start later, or in
    /// another process. Calling it again changes nothing.
    pub async fn create(&self) -> Result<()> {
        check_name("group", &self.name)?;
        let group = self.clone();
        let creating = self.store.run_to_end(async move {
            if group.store.create_group(&group.name).await? {
                group.store.finish_upkeep().await?;
            }
            Ok(())
        });
        self.queue.span("create_group").run(creating).await
    }

    /// Deletes the group with its retries and dead letters, and says whether it existed. Stop its
    /// workers first, or they create it again.
    ///
    /// Once begun, it completes even if the future is dropped. After a crash, the queue's workers
    /// complete it. The last group leaves its unfinished jobs to the next.
    pub async fn delete(&self) -> Result<bool> {
        let group = self.clone();
        let deleting = self.store.run_to_end(async move {
            loop {
                let retention = group.queue.retention_millis();
                let (existed, has_upkeep) = group.run(&DELETE, retention).await?;
                if has_upkeep {
                    group.store.finish_upkeep().await?;
                }
                if let Some(existed) = existed {
                    return Ok(existed);
                }
            }
        });
        self.queue.span("delete_group").run_labelled(deleting).await
    }

    /// Stops this group's workers from taking jobs, until [`resume`](Self::resume). Jobs that they
    /// have taken run on, and enqueues and other groups are not affected.
    ///
    /// It fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) if there is no such group.
    pub async fn pause(&self) -> Result<()> {
        self.set_paused(true).await
    }

    /// Lets this group's workers take jobs again. They notice within their
    /// [`poll_interval`](super::Worker::poll_interval).
    pub async fn resume(&self) -> Result<()> {
        self.set_paused(false).await
    }

    async fn set_paused(&self, is_paused: bool) -> Result<()> {
        let span = self.queue.span(if is_paused { "pause" } else { "resume" });
        let exists: bool = span.run(self.run(&PAUSE, is_paused)).await?;
        exists
            .then_some(())
            .ok_or_else(|| self.store.unknown_group())
    }

    /// Delivers the job `id` and all after it to this group again, as far as the queue's
    /// [retention](Queue::retention) has kept them. It never skips a job. For a delayed job, the
    /// replay starts at the time when that was enqueued.
    ///
    /// It fails with [`Config`](ErrorKind::Config) if the queue has no retention. Only plain jobs
    /// are retained, so a tracked job's ID is an [`InvalidInput`](ErrorKind::InvalidInput).
    pub async fn replay_from(&self, id: &JobId) -> Result<()> {
        if id.is_tracked() {
            return Err(Error::invalid_input(
                "a tracked job is not retained, so it cannot be replayed; enqueue it again",
            ));
        }
        let (millis, serial) = id.position().ok_or_else(Error::unexpected_reply)?;
        self.replay(&format!("{millis}-{serial}")).await
    }

    /// Delivers every plain job that the queue still has to this group again. It fails with
    /// [`Config`](ErrorKind::Config) if the queue has no [retention](Queue::retention).
    pub async fn replay_all(&self) -> Result<()> {
        self.replay("-").await
    }

    async fn replay(&self, first: &str) -> Result<()> {
        let replaying = async {
            let arguments = (first, self.queue.retention_millis());
            let has_retention: bool = self.run(&REPLAY, arguments).await?;
            let message = "finished jobs are deleted, so none can be replayed; set a `retention`";
            has_retention
                .then_some(())
                .ok_or_else(|| Error::config(message))
        };
        self.queue.span("replay").run(replaying).await
    }

    /// The group's figures at one moment. Their cost hardly grows with the number of jobs.
    pub async fn stats(&self) -> Result<GroupStats> {
        check_name("group", &self.name)?;
        let figures = self.store.survey(&STATS, Some(self.name.to_string()));
        let span = self.queue.span("stats");
        span.run(figures).await.map(GroupStats::new)
    }

    /// Up to `limit` dead letters, from 1 to 100, oldest first, after skipping `offset` of them.
    pub async fn dead_letters(&self, offset: u64, limit: usize) -> Result<Vec<DeadLetter<T>>> {
        check_page("dead letters", limit)?;
        let Ok(first) = i64::try_from(offset) else {
            return Ok(Vec::new());
        };
        let (mut first, last) = (first, first.saturating_add(limit as i64 - 1));
        let mut letters = Vec::new();
        loop {
            let (left, rows): (i64, Vec<_>) = self.move_jobs(&DEAD_LETTERS, (first, last)).await?;
            let letter = |row| DeadLetter::new(row, Arc::clone(&self.queue.codec));
            letters.extend(rows.into_iter().map(letter));
            if !(1..=last - first).contains(&left) {
                return Ok(letters);
            }
            first = last - left + 1;
        }
    }

    /// Gives a dead letter to this group again, with its ID and a fresh set of attempts, and says
    /// whether there was one. The bound on backlog does not refuse it.
    ///
    /// The job goes to the back of its ordering key's line, holds up its batch's follow-up again if
    /// that still waits, and takes its unique key again. While another job has that key, this fails
    /// with [`Busy`](ErrorKind::Busy) and the dead letter stays.
    pub async fn requeue(&self, id: &JobId) -> Result<bool> {
        let requeuing = async {
            let was_dead: Option<bool> = self.move_jobs(&REQUEUE, id.as_str()).await?;
            let message = "another job has this one's unique key; requeue it once that has ended";
            was_dead.ok_or_else(|| Error::new(ErrorKind::Busy, message))
        };
        self.queue.span("requeue").run_labelled(requeuing).await
    }

    /// Requeues every dead letter that exists now, in bounded batches, and gives their number.
    /// Those whose unique keys are taken stay dead letters.
    pub async fn requeue_all(&self) -> Result<u64> {
        (self.queue.span("requeue_all").run(self.requeue_in_steps())).await
    }

    async fn requeue_in_steps(&self) -> Result<u64> {
        let (mut total, mut latest, mut passed) = (0, 0_u64, 0_u64);
        loop {
            let (moved, has_more): (u64, bool);
            (moved, has_more, latest, passed) =
                self.move_jobs(&REQUEUE_ALL, (latest, passed)).await?;
            total += moved;
            if !has_more {
                return Ok(total);
            }
        }
    }

    /// Deletes a dead letter for good, and says whether there was one.
    pub async fn discard(&self, id: &JobId) -> Result<bool> {
        let span = self.queue.span("discard");
        span.run_labelled(self.run(&DISCARD, id.as_str())).await
    }

    async fn run<R: FromRedisValue>(
        &self,
        script: &'static Script,
        arguments: impl ToRedisArgs,
    ) -> Result<R> {
        let reply = self.call(script, arguments)?.run().await;
        reply.map_err(|error| self.store.explain(error))
    }

    /// As [`run`](Self::run), for a script that copies jobs, which may be large.
    pub(super) async fn move_jobs<R: FromRedisValue>(
        &self,
        script: &'static Script,
        arguments: impl ToRedisArgs,
    ) -> Result<R> {
        let size = self.queue.limits.max_job_size.max(MAX_MOVED_BYTES);
        let reply = self.call(script, arguments)?.expecting(size).run().await;
        reply.map_err(|error| self.store.explain(error))
    }

    fn call(&self, script: &'static Script, arguments: impl ToRedisArgs) -> Result<Call<'_>> {
        check_name("group", &self.name)?;
        let call = self
            .store
            .redis
            .script(script, self.store.keys_with_tracked());
        Ok(call.arg(&*self.name).arg(arguments))
    }
}

impl<T> Clone for Group<T> {
    fn clone(&self) -> Self {
        Self {
            queue: self.queue.clone(),
            name: Arc::clone(&self.name),
            store: self.store.clone(),
        }
    }
}

impl<T> fmt::Debug for Group<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("queue", &self.queue)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
