//! The health check.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::{InfoDict, Pipeline};
use tokio::time::Instant;

use super::handle::Redis;
use super::node::Server;
use super::topology::Topology;
use crate::error::Result;

const EVICTION_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What [`Redis::health`] found.
#[derive(Clone, Debug)]
pub struct Health {
    latency: Duration,
    may_evict: bool,
}

impl Health {
    /// How long the slowest master took to answer.
    pub fn latency(&self) -> Duration {
        self.latency
    }

    /// Whether a master has a memory limit and a policy other than `noeviction`, so that it can
    /// drop locks, sessions and jobs. False when the user may not run `INFO`.
    pub fn may_evict(&self) -> bool {
        self.may_evict
    }
}

impl Redis {
    /// Asks every master, within the deadline, and fails with the cause if one does not answer.
    pub async fn health(&self) -> Result<Health> {
        let start = Instant::now();
        self.topology().node_for(0).await?;
        let masters = self.topology().masters();
        let deadline = start + self.timeout();
        let asking = masters
            .iter()
            .map(|master| inspect(master.server(), deadline));
        let facts = try_join_all(asking).await?;
        Ok(Health {
            latency: start.elapsed(),
            may_evict: facts.iter().any(|facts| facts.may_evict),
        })
    }
}

pub(super) struct Facts {
    pub(super) may_evict: bool,
    pub(super) is_cluster: bool,
}

pub(super) async fn inspect(server: &Server, deadline: Instant) -> Result<Facts> {
    let mut query = Pipeline::new();
    query.cmd("PING");
    query.cmd("INFO").arg("memory").cmd("INFO").arg("cluster");
    let mut replies = server.exchange(&query, deadline).await?.into_iter();
    if let Some(redis::Value::ServerError(refusal)) = replies.next() {
        return Err(super::failure::refused(refusal));
    }
    let sections = replies.filter_map(|reply| redis::from_redis_value::<String>(reply).ok());
    let info = InfoDict::new(&sections.collect::<String>());
    let has_limit = info.get::<u64>("maxmemory").is_some_and(|bytes| bytes > 0);
    let policy = info.get::<String>("maxmemory_policy");
    Ok(Facts {
        may_evict: has_limit && policy.is_some_and(|policy| policy != "noeviction"),
        is_cluster: info.get::<u8>("cluster_enabled") == Some(1),
    })
}

/// Looks once, as soon as a master answers.
pub(super) async fn warn_of_eviction(topology: Arc<Topology>) {
    loop {
        if topology.discovered().await.is_ok()
            && let Some(master) = topology.masters().first()
            && master.server().connect().await.is_ok()
            && let Ok(facts) = inspect(master.server(), master.server().deadline()).await
        {
            if facts.may_evict {
                tracing::warn!(
                    "Redis evicts keys when its memory is full, which can drop locks, sessions and jobs; \
                     set maxmemory-policy to noeviction unless it only holds caches"
                );
            }
            return;
        }
        tokio::time::sleep(EVICTION_CHECK_INTERVAL).await;
    }
}
