//! Keeps patterns that cannot afford to lose keys off a server that evicts them.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::client::handle::Redis;
use crate::error::{Error, Result};
use crate::runtime::timeout;

/// An operator can change the policy at any time, and will do so soon after a refusal.
const RECHECK_WHILE_SAFE: Duration = Duration::from_secs(60);
const RECHECK_WHILE_REFUSING: Duration = Duration::from_secs(1);

/// Which keys a full server drops.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Evicts {
    #[default]
    Nothing = 1,
    /// The `volatile-*` policies.
    ExpiringKeys,
    AnyKey,
}

/// What the server last said.
#[derive(Default)]
pub(crate) struct Eviction {
    /// An [`Evicts`], or 0 before the first answer.
    known: AtomicU8,
    asked_at: Mutex<Option<Instant>>,
    is_asking: AtomicBool,
}

impl Eviction {
    pub(crate) fn note(&self, evicts: Evicts) {
        self.known.store(evicts as u8, Relaxed);
        *self.asked_at.lock() = Some(Instant::now());
    }

    fn is_older_than(&self, age: Duration) -> bool {
        // Whoever holds the lock is looking already.
        let asked_at = self.asked_at.try_lock();
        asked_at.is_some_and(|at| at.is_none_or(|at| at.elapsed() >= age))
    }
}

impl Redis {
    /// Fails with `Config` if the server evicts what `harmful` names, which would lose `what`.
    ///
    /// Call it before work begins, and not for a renewal or a release. Only a handle's first call
    /// can wait for Redis.
    pub(crate) async fn refuse_eviction(&self, harmful: Evicts, what: &str) -> Result<()> {
        if self.topology().config.accepts_eviction {
            return Ok(());
        }
        let eviction = &self.topology().inspector.eviction;
        if eviction.known.load(Relaxed) == 0 {
            self.inspect_first().boxed().await?;
        }
        let is_safe = eviction.known.load(Relaxed) < harmful as u8;
        let max_age = match is_safe {
            true => RECHECK_WHILE_SAFE,
            false => RECHECK_WHILE_REFUSING,
        };
        if eviction.is_older_than(max_age) && !eviction.is_asking.swap(true, Relaxed) {
            let redis = self.clone();
            self.spawn_untracked(async move {
                redis.recheck_eviction().await;
                (redis.topology().inspector.eviction.is_asking).store(false, Relaxed);
            });
        }
        if is_safe {
            return Ok(());
        }
        let message = format!(
            "Redis evicts keys when it is full, and could lose {what}: set its maxmemory-policy to \
             noeviction, or accept that with `Redis::builder().accept_eviction(true)`"
        );
        Err(Error::config(message).not_tolerated())
    }

    /// Asks the server again, for a rare operation that must not rest on an old answer.
    pub(crate) async fn recheck_eviction(&self) {
        let topology = self.topology();
        if topology.config.accepts_eviction {
            return;
        }
        *topology.inspector.eviction.asked_at.lock() = Some(Instant::now());
        if let Ok(node) = topology.node_for(0).await {
            // After a failure the last answer stands.
            let server = node.server();
            let _ = topology.inspector.inspect(server, server.deadline()).await;
        }
    }

    async fn inspect_first(&self) -> Result<()> {
        let topology = self.topology();
        topology.node_for(0).await?;
        // A dead shard must not keep the others from serving.
        let masters = topology.masters();
        let live = (masters.iter()).find(|it| it.server().breaker.check().is_ok());
        let Some(server) = live.or(masters.first()).map(|it| it.server()) else {
            return Ok(());
        };
        server.breaker.check()?;
        let facts = timeout(self.timeout(), topology.inspector.first_facts(server));
        // The operation itself finds out whether this is an outage, and opens the breaker.
        let _ = facts.await;
        Ok(())
    }
}
