//! A connection for one caller, for commands that block.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use redis::{Pipeline, Value};

use crate::client::connection::deadline::transfer_time;
use crate::client::connection::link::Link;
use crate::client::execution::script::millis;
use crate::client::failure;
use crate::client::topology::node::Node;
use crate::error::{Error, ErrorKind, Result};

/// Used with `Call::run_on`. It connects on first use, and again after a fault or a failover.
///
/// Cancelling a call closes the connection, so that no blocked command stays behind.
#[derive(Default)]
pub(crate) struct Dedicated {
    open: Option<(Arc<Node>, Link)>,
}

impl Dedicated {
    /// How many replicas have this connection's writes, once `wanted` do or `limit` has passed.
    pub(crate) async fn wait_for_replicas(&mut self, wanted: u32, limit: Duration) -> Result<u32> {
        // On a new connection WAIT would succeed at once, with nothing to wait for.
        let (node, link) = self.open.take().ok_or_else(|| {
            Error::new(
                ErrorKind::Unavailable,
                "the connection broke before replicas confirmed the write",
            )
            .with_may_have_run(true)
        })?;
        let mut wait = Pipeline::new();
        wait.cmd("WAIT").arg(wanted).arg(millis(limit));
        match self.exchange_on(node, link, &wait, limit, 0).await?.pop() {
            Some(Value::Int(count)) => u32::try_from(count).map_err(|_| Error::unexpected_reply()),
            Some(Value::ServerError(refusal)) => {
                Err(failure::refused(refusal).with_may_have_run(true))
            }
            _ => Err(Error::unexpected_reply()),
        }
    }

    pub(crate) async fn exchange(
        &mut self,
        node: &Arc<Node>,
        pipeline: &Pipeline,
        blocks_for: Duration,
        reply_size: usize,
    ) -> Result<Vec<Value>> {
        let server = node.server();
        server.breaker.check()?;
        let mut reusable = self.open.take().filter(|(at, _)| Arc::ptr_eq(at, node));
        if let Some((_, link)) = &mut reusable
            && (link.is_broken() || link.is_left_behind() || link.is_closed().await)
        {
            reusable = None;
        }
        let link = match reusable {
            Some((_, link)) => link,
            None => (server.connected(server.timeout(), pin!(server.dedicated()))).await?,
        };
        self.exchange_on(Arc::clone(node), link, pipeline, blocks_for, reply_size)
            .await
    }

    async fn exchange_on(
        &mut self,
        node: Arc<Node>,
        link: Link,
        pipeline: &Pipeline,
        blocks_for: Duration,
        reply_size: usize,
    ) -> Result<Vec<Value>> {
        let server = node.server();
        // Redis ends a blocking command up to a tick of its timer late.
        let quiet = blocks_for + blocks_for.min(server.timeout() / 4);
        let limit = server.timeout() + blocks_for + transfer_time(reply_size);
        let exchange = server.while_answering(quiet, server.exchange_on(&link, pipeline, limit));
        let replies = node.retired.run_until_cancelled(exchange).await;
        let replies = replies.ok_or_else(|| {
            Error::new(
                ErrorKind::Unavailable,
                "Redis failed over; the operation may have run",
            )
            .with_may_have_run(true)
        })??;
        self.open = Some((node, link));
        Ok(replies)
    }
}
