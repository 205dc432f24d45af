//! One group's view of a queue: its making and deletion, its place and its figures.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, ToRedisArgs};
use tokio::sync::Notify;

use super::stats::GroupStats;
use crate::client::{Call, Script};
use crate::error::{Error, Result};
use crate::queue::handle::Queue;
use crate::queue::job::id::JobId;
use crate::queue::limits::check_name;
use crate::queue::store::{MAX_MOVED_BYTES, QueueStore};
use crate::runtime::sleep;
use crate::telemetry::LogThrottle;

static CREATE: Script = Script::new(lua!("queue/lua/admin/create_group.lua"));
static DELETE: Script = Script::new(lua!("queue/lua/admin/delete_group.lua"));
static PAUSE: Script = Script::new(lua!("queue/lua/admin/pause.lua"));
static REPLAY: Script = Script::new(lua!("queue/lua/admin/replay.lua"));
static STATS: Script = Script::new(lua!("queue/lua/admin/stats.lua"));

/// The workers that share one copy of a queue's jobs. Each group has its own progress, retries and
/// dead letters. Made by [`Queue::group`].
///
/// If the queue has groups and this is not one of them, the calls about its jobs fail with
/// [`InvalidInput`](crate::ErrorKind::InvalidInput).
pub struct Group<T> {
    pub(crate) queue: Queue<T>,
    pub(crate) name: Arc<str>,
    pub(crate) store: QueueStore,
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

impl QueueStore {
    /// For a group's store. Says whether there is upkeep to do.
    pub(crate) async fn create_group(&self, name: &str) -> Result<bool> {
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
            check_name("group", &group.name)?;
            let (store, retention) = (&group.store, group.queue.retention_millis());
            loop {
                let keys = store.keys_with_tracked().chain(store.schedule_keys());
                let call = store.redis.script(&DELETE, keys);
                let reply = call.arg((&*group.name, retention)).run().await;
                let (existed, has_upkeep) = reply.map_err(|error| store.explain(error))?;
                if has_upkeep {
                    store.finish_upkeep().await?;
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

    /// Lets this group's workers take jobs again. They notice within 250 ms, or their
    /// [`poll_interval`](crate::queue::Worker::poll_interval).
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
    /// It fails with [`Config`](crate::ErrorKind::Config) if the queue has no retention. Only plain jobs
    /// are retained, so a tracked job's ID is an [`InvalidInput`](crate::ErrorKind::InvalidInput).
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
    /// [`Config`](crate::ErrorKind::Config) if the queue has no [retention](Queue::retention).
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

    pub(super) async fn run<R: FromRedisValue>(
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

debug_fields!(Group<T>, |it| queue: it.queue, name: it.name);

static KEEP_UP: Script = Script::new(lua!("queue/lua/work/keep_up.lua"));

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

impl QueueStore {
    /// Gives new groups their tracked jobs, and takes them from deleted ones. Redis holds what is
    /// left to do, so workers complete it after a crash.
    pub(super) async fn finish_upkeep(&self) -> Result<()> {
        loop {
            let keys = self.queue_keys().chain(self.tracked_keys());
            let has_more = self.redis.script(&KEEP_UP, keys).run::<bool>().await;
            if !has_more.map_err(|error| self.explain(error))? {
                return Ok(());
            }
        }
    }

    /// A worker's part: does the upkeep each time that `is_due` tells of some.
    pub(crate) async fn keep_up(&self, is_due: &Notify) -> Infallible {
        let log = LogThrottle::default();
        loop {
            is_due.notified().await;
            if let Err(error) = self.finish_upkeep().await {
                // The client logs outages.
                if !error.is_outage() && log.is_due() {
                    let queue = &*self.name;
                    tracing::warn!(queue, %error, "a worker cannot see to a new or deleted group");
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
