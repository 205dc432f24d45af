//! One leader among the instances of an application.

mod watcher;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;
pub use watcher::LeaderWatcher;
use watcher::leader_of;

use super::guard::HeldLock;
use super::locker::Locker;
use super::status::LockHolder;
use super::token::Mode;
use crate::client::{Backoff, KeyName, Keyspace, Redis, Script};
use crate::error::{ErrorKind, Result};
use crate::shutdown::{Flush, Owner};

static ANNOUNCE: Script = Script::new(include_str!("announce.lua"));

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

impl fmt::Debug for Election {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Election").field(&self.locker).finish()
    }
}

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
