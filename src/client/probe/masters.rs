//! Questions for one master as a whole, which an operator asks: its keys and its `INFO`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, InfoDict, Pipeline, Value};
use tokio::time::Instant;

use crate::client::failure;
use crate::client::handle::Redis;
use crate::client::topology::node::Node;
use crate::client::topology::routes::ALL_SLOTS;
use crate::error::{Error, Result};

/// Redis needs about a millisecond to look at this many keys.
const KEYS_PER_SCAN: usize = 1000;

/// A server that was a master when it was listed.
#[derive(Clone)]
pub(crate) struct Master {
    redis: Redis,
    node: Arc<Node>,
}

impl Redis {
    pub(crate) async fn masters(&self) -> Result<Vec<Master>> {
        if self.topology().masters().is_empty() {
            self.topology().node_for(0).await?;
        }
        let master = |node| Master {
            redis: self.clone(),
            node,
        };
        Ok(self.topology().masters().into_iter().map(master).collect())
    }

    pub(crate) fn is_sentinel(&self) -> bool {
        !self.is_cluster() && self.topology().template().is_some()
    }
}

impl Master {
    /// The host and port, without credentials.
    pub(crate) fn address(&self) -> &str {
        &self.node.server().connector.label
    }

    /// How many of a Cluster's slots it serves.
    pub(crate) fn slots(&self) -> usize {
        let owners = ALL_SLOTS.filter_map(|slot| self.redis.topology().route(slot));
        owners.filter(|node| Arc::ptr_eq(node, &self.node)).count()
    }

    pub(crate) fn is_breaker_open(&self) -> bool {
        self.node.server().breaker.check().is_err()
    }

    /// How often this handle's breaker has opened.
    pub(crate) fn outages(&self) -> u64 {
        self.node.server().breaker.outages()
    }

    pub(crate) async fn ping(&self) -> Result<Duration> {
        let start = Instant::now();
        self.run::<()>(redis::cmd("PING")).await?;
        Ok(start.elapsed())
    }

    pub(crate) async fn info(&self) -> Result<InfoDict> {
        self.check_is_no_proxy("INFO").await?;
        self.run(redis::cmd("INFO")).await
    }

    /// One step through the keys under the prefix. The first cursor is 0, and so is the last.
    pub(crate) async fn scan(&self, cursor: u64) -> Result<(u64, Vec<Vec<u8>>)> {
        self.check_is_no_proxy("SCAN").await?;
        // A prefix has no character that is special in a pattern.
        let pattern = format!("{}:*", self.redis.prefix());
        let mut scan = redis::cmd("SCAN");
        scan.arg((cursor, "MATCH", pattern, "COUNT", KEYS_PER_SCAN));
        self.run(scan).await
    }

    /// twemproxy hangs up on a command without a key, which would fail the application's operations
    /// on the same connection. The inspector finds that out on a connection of its own.
    async fn check_is_no_proxy(&self, command: &str) -> Result<()> {
        let (inspector, server) = (&self.redis.topology().inspector, self.node.server());
        if !inspector.is_info_safe.load(Relaxed) {
            self.ping().await?;
            inspector.inspect(server, server.deadline()).await?;
        }
        if inspector.is_info_safe.load(Relaxed) {
            return Ok(());
        }
        Err(Error::config(format!(
            "the proxy at {} does not pass {command} on; connect to a server behind it",
            self.address()
        )))
    }

    async fn run<T: FromRedisValue>(&self, command: Cmd) -> Result<T> {
        let (server, mut pipeline) = (self.node.server(), Pipeline::new());
        pipeline.add_command(command);
        match server.exchange(&pipeline, server.deadline()).await?.pop() {
            Some(Value::ServerError(refusal)) => Err(failure::refused(refusal)),
            Some(reply) => T::from_redis_value(reply).map_err(|_| Error::unexpected_reply()),
            None => Err(Error::unexpected_reply()),
        }
    }
}
