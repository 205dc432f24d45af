//! What a server says about itself in `INFO`, where it can be asked at all.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::FutureExt;
use redis::{InfoDict, Pipeline, Value};
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};

use super::handle::Redis;
use super::server::Server;
use crate::error::{Error, ErrorKind, Result};

/// Each is false where `INFO` is not to be had.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    pub(super) may_evict: bool,
    /// Keys without a TTL too.
    evicts_any_key: bool,
    pub(super) is_cluster: bool,
    pub(super) is_read_only: bool,
    pub(super) is_full: bool,
}

#[derive(Default)]
pub(super) struct Inspector {
    /// twemproxy hangs up on `INFO`, which would fail every operation on the same connection. So
    /// it goes over a connection of its own until one has survived it.
    pub(super) is_info_safe: AtomicBool,
    first_facts: OnceCell<Facts>,
    pub(super) hangs_up_on_publish: OnceCell<bool>,
}

impl Redis {
    /// Whether Redis may evict keys that have no TTL, as it said when the handle first asked.
    pub(crate) async fn evicts_any_key(&self) -> Result<bool> {
        let topology = self.topology();
        if let Some(facts) = topology.inspector.first_facts.get() {
            return Ok(facts.evicts_any_key);
        }
        let asking = async {
            let node = topology.node_for(0).await?;
            node.server().breaker.check()?;
            let facts = topology.inspector.first_facts(node.server()).await;
            facts.map_err(|error| error.with_may_have_run(false))
        };
        Ok(asking.boxed().await?.evicts_any_key)
    }
}

impl Inspector {
    pub(super) async fn inspect(&self, server: &Server, deadline: Instant) -> Result<Facts> {
        let mut query = Pipeline::new();
        for section in ["memory", "cluster", "replication"] {
            query.cmd("INFO").arg(section);
        }
        if self.is_info_safe.load(Relaxed) {
            let replies = server.exchange(&query, deadline).await;
            // If it hung up, another kind of server may have taken over the address.
            self.is_info_safe
                .store(!replies.as_ref().is_err_and(hung_up), Relaxed);
            return replies.map(read_facts);
        }
        let connecting = timeout_at(deadline, server.connector.connect()).await;
        let mut connection = connecting.map_err(|_| server.timed_out())??;
        let asking = connection.send_packed_commands(&query, 0, query.len());
        let Ok(Ok(replies)) = timeout_at(deadline, asking).await else {
            return Ok(Facts::default());
        };
        self.is_info_safe.store(true, Relaxed);
        Ok(read_facts(replies))
    }

    /// Inspects once for the life of the handle, and warns if the server evicts.
    pub(super) async fn first_facts(&self, server: &Server) -> Result<Facts> {
        let facts = self.first_facts.get_or_try_init(async || {
            let deadline = Instant::now() + server.connector.connect_timeout();
            let facts = self.inspect(server, deadline).await?;
            if facts.may_evict {
                tracing::warn!(
                    "Redis evicts keys when its memory is full, which can drop locks, sessions and jobs; \
                     set maxmemory-policy to noeviction unless it only holds caches"
                );
            }
            Ok(facts)
        });
        facts.await.copied()
    }
}

pub(super) fn hung_up(error: &Error) -> bool {
    error.kind() == ErrorKind::Unavailable && error.may_have_run()
}

fn read_facts(replies: Vec<Value>) -> Facts {
    let sections = replies.into_iter().map(redis::from_redis_value::<String>);
    let info = InfoDict::new(&sections.flatten().collect::<String>());
    let number = |field| info.get::<u64>(field).unwrap_or(0);
    let limit = number("maxmemory");
    let used = number("used_memory").saturating_sub(number("mem_not_counted_for_evict"));
    let policy = info.get::<String>("maxmemory_policy");
    let may_evict = limit > 0 && policy.as_ref().is_some_and(|policy| policy != "noeviction");
    Facts {
        may_evict,
        evicts_any_key: may_evict && policy.is_some_and(|policy| policy.starts_with("allkeys")),
        is_cluster: number("cluster_enabled") == 1,
        is_read_only: number("slave_read_only") == 1,
        is_full: limit > 0 && used > limit && !may_evict,
    }
}
