//! The health check.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::{Pipeline, Value};
use tokio::time::Instant;

use super::eviction::Evicts;
use crate::client::failure;
use crate::client::handle::Redis;
use crate::client::keyspace::{KeyName, Keyspace};
use crate::client::topology::node::Node;
use crate::error::Result;

/// Enough tries to hit a master that holds a single slot, all but certainly.
const MAX_PROBE_KEYS: u32 = 200_000;

/// What [`Redis::health`] found.
#[derive(Clone, Debug)]
pub struct Health {
    latency: Duration,
    may_evict: bool,
    write_refusal: Option<String>,
}

impl Health {
    /// How long the slowest master took to answer.
    pub fn latency(&self) -> Duration {
        self.latency
    }

    /// Whether a master has a memory limit and a policy other than `noeviction`, so that it can
    /// drop locks, sessions and jobs. False when the user may not run `INFO`, or a proxy lacks it.
    pub fn may_evict(&self) -> bool {
        self.may_evict
    }

    /// Whether every master takes writes. [`write_refusal`](Self::write_refusal) says why not.
    pub fn accepts_writes(&self) -> bool {
        self.write_refusal.is_none()
    }

    /// The error code with which a master refuses writes.
    ///
    /// | Code | The server |
    /// |---|---|
    /// | `READONLY` | is a read-only replica |
    /// | `OOM` | is full, and has nothing that it may evict |
    /// | `NOREPLICAS` | has fewer replicas than `min-replicas-to-write` |
    ///
    /// It is found with a `SET` that changes nothing. If the user may not run that, `INFO` shows
    /// the first two. Behind a sharding proxy, only one shard is asked. A server that cannot save
    /// to its disk refuses `PING` as well, so that the check itself fails.
    pub fn write_refusal(&self) -> Option<&str> {
        self.write_refusal.as_deref()
    }
}

impl Redis {
    /// Asks every master, within the deadline, and fails with the cause if one does not answer.
    ///
    /// A server that answers may still refuse writes: see [`Health::accepts_writes`].
    pub async fn health(&self) -> Result<Health> {
        let start = Instant::now();
        self.topology().node_for(0).await?;
        let masters = self.topology().masters();
        let asking = masters.iter().map(|master| self.health_of(master, start));
        let all = try_join_all(asking).await?;
        Ok(Health {
            latency: all.iter().map(Health::latency).max().unwrap_or_default(),
            may_evict: all.iter().any(Health::may_evict),
            write_refusal: all.into_iter().find_map(|health| health.write_refusal),
        })
    }

    async fn health_of(&self, master: &Arc<Node>, start: Instant) -> Result<Health> {
        let (server, deadline) = (master.server(), start + self.timeout());
        let mut query = Pipeline::new();
        query.cmd("PING");
        if let Some(key) = self.absent_key_on(master) {
            query.cmd("SET").arg(&key).arg("").arg("XX");
        }
        let mut replies = server.exchange(&query, deadline).await?.into_iter();
        let latency = start.elapsed();
        if let Some(Value::ServerError(refusal)) = replies.next() {
            return Err(failure::refused(refusal));
        }
        // The server has answered, so a failure to learn more is none of its health.
        let facts = self.topology().inspector.inspect(server, deadline).await;
        let facts = facts.unwrap_or_default();
        let write_refusal = match replies.next() {
            Some(Value::ServerError(refusal)) if failure::refuses_writes(&refusal) => {
                Some(failure::code_of(&refusal).to_owned())
            }
            // A proxy answers PING itself, whatever has become of the servers behind it.
            Some(Value::ServerError(refusal)) if failure::is_lost_by_proxy(&refusal) => {
                return Err(failure::refused(refusal));
            }
            Some(Value::Nil | Value::Okay) => None,
            _ if facts.is_read_only => Some("READONLY".to_owned()),
            _ => facts.is_full.then(|| "OOM".to_owned()),
        };
        Ok(Health {
            latency,
            may_evict: facts.evicts != Evicts::Nothing,
            write_refusal,
        })
    }

    /// A key that `master` would hold, and that nothing ever creates.
    fn absent_key_on(&self, master: &Arc<Node>) -> Option<KeyName> {
        let (topology, keys) = (self.topology(), Keyspace::new(self, "health1", "probe"));
        let mut keys = (0..MAX_PROBE_KEYS).map(|number| keys.key(number.to_string()));
        keys.find(|key| {
            let owner = topology.route(topology.slot(key.as_ref()));
            owner.is_some_and(|owner| Arc::ptr_eq(&owner, master))
        })
    }
}
