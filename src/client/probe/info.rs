//! What a server says about itself in `INFO`, where it can be asked at all.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis::{InfoDict, Pipeline, Value};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::eviction::{Eviction, Evicts};
use crate::client::gate::server::Server;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::timeout_at;

/// Each has its default where `INFO` is not to be had.
#[derive(Clone, Copy, Default)]
pub(crate) struct Facts {
    pub(crate) evicts: Evicts,
    pub(crate) is_cluster: bool,
    pub(crate) is_read_only: bool,
    pub(crate) is_full: bool,
}

#[derive(Default)]
pub(crate) struct Inspector {
    /// twemproxy hangs up on `INFO`, which would fail every operation on the same connection. So
    /// it goes over a connection of its own until one has survived it.
    pub(crate) is_info_safe: AtomicBool,
    first_facts: OnceCell<Facts>,
    pub(crate) eviction: Eviction,
    pub(crate) hangs_up_on_publish: OnceCell<bool>,
}

impl Inspector {
    pub(crate) async fn inspect(&self, server: &Server, deadline: Instant) -> Result<Facts> {
        let facts = self.ask(server, deadline).await?;
        self.eviction.note(facts.evicts);
        Ok(facts)
    }

    async fn ask(&self, server: &Server, deadline: Instant) -> Result<Facts> {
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

    /// Inspects once for the life of the handle.
    pub(crate) async fn first_facts(&self, server: &Server) -> Result<Facts> {
        let facts = self.first_facts.get_or_try_init(async || {
            let deadline = Instant::now() + server.connector.connect_timeout();
            self.inspect(server, deadline).await
        });
        facts.await.copied()
    }
}

pub(crate) fn hung_up(error: &Error) -> bool {
    error.kind() == ErrorKind::Unavailable && error.may_have_run()
}

fn read_facts(replies: Vec<Value>) -> Facts {
    let sections = replies.into_iter().map(redis::from_redis_value::<String>);
    let info = InfoDict::new(&sections.flatten().collect::<String>());
    let number = |field| info.get::<u64>(field).unwrap_or(0);
    let limit = number("maxmemory");
    let used = number("used_memory").saturating_sub(number("mem_not_counted_for_evict"));
    // Some hosts keep their limit to themselves.
    let has_limit = limit > 0 || !info.contains_key(&"maxmemory");
    let evicts = match info.get::<String>("maxmemory_policy").filter(|_| has_limit) {
        Some(policy) if policy.starts_with("allkeys") => Evicts::AnyKey,
        Some(policy) if policy.starts_with("volatile") => Evicts::ExpiringKeys,
        _ => Evicts::Nothing,
    };
    Facts {
        evicts,
        is_cluster: number("cluster_enabled") == 1,
        is_read_only: number("slave_read_only") == 1,
        is_full: limit > 0 && used > limit && evicts == Evicts::Nothing,
    }
}
