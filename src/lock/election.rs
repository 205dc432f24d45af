//! One leader among the instances of an application.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::locker::guard::HeldLock;
use super::locker::handle::Locker;
use super::locker::status::LockHolder;
use super::locker::token::Mode;
use crate::client::{Backoff, KeyName, Keyspace, Listener, Redis, Script, Topic};
use crate::error::{ErrorKind, Result};
use crate::runtime::timeout_at;
use crate::shutdown::{Flush, Owner};

static ANNOUNCE: Script = Script::new(lua!("lock/lua/announce.lua"));

/// Chooses one leader among the candidates of the same name, in every process.
///
/// ```no_run
/// # use redis_layers::{Redis, lock::Election};
/// # async fn relay_outbox(fence: u64) {}
/// # async fn example(redis: Redis) -> redis_layers::Result<()> {
/// let election = Election::new(&redis, "outbox").label("web-1");
/// election.run(|term| relay_outbox(term.fence())).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Election {
    redis: Redis,
    /// The leader is whoever holds this locker's lock whose key is the election's name.
    pub(super) locker: Locker,
    channel: KeyName,
}

impl Election {
    /// Nobody is a candidate until it calls [`run`](Self::run).
    pub fn new(redis: &Redis, name: &str) -> Self {
        let keyspace = Keyspace::new(redis, "leader1", name);
        Self {
            redis: redis.clone(),
            channel: keyspace.key(name),
            locker: Locker::in_keyspace(redis, keyspace, name),
        }
    }

    /// What others see of this candidate while it leads. See [`Locker::label`].
    #[must_use]
    pub fn label(mut self, label: impl AsRef<str>) -> Self {
        self.locker = self.locker.label(label);
        self
    }

    /// How long a leader that has crashed goes unreplaced: from 100 ms to a day, and 10 s by
    /// default. A leader survives an outage of up to half of it.
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.locker = self.locker.lease(lease);
        self
    }

    /// See [`Locker::min_replicas`].
    #[must_use]
    pub fn min_replicas(mut self, replicas: u32, limit: Duration) -> Self {
        self.locker = self.locker.min_replicas(replicas, limit);
        self
    }

    /// This election, or the [`Config`](ErrorKind::Config) error that `run` would give.
    pub fn validate(self) -> Result<Self> {
        self.locker.check_options().map(|()| self)
    }

    /// Stands as a candidate, and runs `work` for each term in which this call leads.
    ///
    /// When the leadership is lost, the work is cancelled and the candidate stands again. It also
    /// keeps standing through outages. It steps down and returns the output when the work ends by
    /// itself, and `None` once [`Redis::shutdown`] is called. Dropping the future steps down too.
    ///
    /// # Errors
    ///
    /// Those that trying again would not mend, such as [`Config`](ErrorKind::Config). Also
    /// [`Lost`](ErrorKind::Lost) if the work ended, but its term turns out to have ended earlier.
    pub async fn run<F: IntoFuture>(
        &self,
        work: impl FnMut(HeldLock) -> F,
    ) -> Result<Option<F::Output>> {
        let step_down = Arc::new(StepDown::default());
        let tracker = self.redis.tracker();
        tracker.add_flush(Owner::Lock, Arc::<StepDown>::downgrade(&step_down));
        tokio::select! {
            biased;
            () = step_down.0.cancelled() => Ok(None),
            output = self.campaign(work) => output.map(Some),
        }
    }

    /// Who leads now. The holder's fence is that of its term.
    pub async fn leader(&self) -> Result<Option<LockHolder>> {
        leader_of(&self.locker).await
    }

    /// Follows who leads, without standing as a candidate.
    pub fn watch(&self) -> LeaderWatcher {
        LeaderWatcher::new(&self.redis, self.locker.clone(), &self.channel)
    }

    async fn campaign<F: IntoFuture>(
        &self,
        mut work: impl FnMut(HeldLock) -> F,
    ) -> Result<F::Output> {
        let (name, mut backoff) = (self.locker.name().as_bytes(), Backoff::new());
        loop {
            let guard = match self
                .locker
                .take_one(name, Mode::Exclusive, Duration::MAX)
                .await
            {
                Ok(guard) => guard,
                Err(error) if error.is_outage() || error.kind() == ErrorKind::Busy => {
                    backoff.pause().await;
                    continue;
                }
                Err(error) => return Err(error),
            };
            backoff = Backoff::new();
            self.announce();
            // A task that watches the term must not keep a leader from stepping down.
            let term = HeldLock::watching(Arc::clone(guard.inner.lease()));
            let work = work(term).into_future();
            match guard.inner.lease().while_held(work).await {
                Some(output) => return guard.inner.finish().await.map(|()| output),
                None => drop(guard),
            }
        }
    }

    /// Tells the watchers of a term's start. They also ask by themselves, so this may fail.
    fn announce(&self) {
        let (redis, channel) = (self.redis.clone(), self.channel.clone());
        self.redis.spawn(Owner::Lock, async move {
            let _: Result<()> = redis.script(&ANNOUNCE, [&channel]).run().await;
        });
    }
}

debug_fields!(Election, |it| locker: it.locker);

/// Ends one call of [`Election::run`] when the handle shuts down.
#[derive(Default)]
struct StepDown(CancellationToken);

impl Flush for StepDown {
    fn is_flushed(&self) -> bool {
        self.0.is_cancelled()
    }

    fn flush(self: Arc<Self>) -> BoxFuture<'static, ()> {
        self.0.cancel();
        Box::pin(async {})
    }
}

/// A new leader announces itself. Nobody announces that there is none.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn leader_of(locker: &Locker) -> Result<Option<LockHolder>> {
    let status = locker.status(&**locker.name()).await?;
    Ok(status.holders().first().cloned())
}

/// Follows who leads an [`Election`](crate::lock::Election).
pub struct LeaderWatcher {
    locker: Locker,
    /// The fence of the term that was last reported. The outer `None` is before any report.
    reported: Option<Option<u64>>,
    next_poll: Instant,
    announced: Arc<Notify>,
    _listener: Listener,
}

impl LeaderWatcher {
    pub(super) fn new(redis: &Redis, locker: Locker, channel: &KeyName) -> Self {
        let announced = Arc::new(Notify::new());
        let (topic, notify) = (
            Bytes::copy_from_slice(channel.as_ref()),
            Arc::clone(&announced),
        );
        Self {
            locker,
            reported: None,
            next_poll: Instant::now(),
            announced,
            _listener: redis.listen(Topic::Channel(topic), move |_| notify.notify_one()),
        }
    }

    /// Gives the current leader at the first call, and then waits for each change.
    ///
    /// A new leader is seen at once, and the lack of one within a second. Terms that end between
    /// two looks are skipped. It is safe to cancel.
    ///
    /// # Errors
    ///
    /// An [outage](crate::Error::is_outage) if Redis failed. The next call then tries again after
    /// a second, and gives the current leader whether it has changed or not.
    pub async fn changed(&mut self) -> Result<Option<LockHolder>> {
        loop {
            if self.next_poll > Instant::now() {
                let _ = timeout_at(self.next_poll, self.announced.notified()).await;
            }
            // If this is cancelled now, the next call must not wait for the announcement again.
            self.next_poll = Instant::now();
            let leader = leader_of(&self.locker).await;
            self.next_poll = Instant::now() + POLL_INTERVAL;
            let term = (leader.as_ref().ok()).map(|it| it.as_ref().map(LockHolder::fence));
            if term.is_none() || term != self.reported {
                self.reported = term;
                return leader;
            }
        }
    }
}

debug_fields!(LeaderWatcher, |it| locker: it.locker);
