//! Sends a command to its server, and again where Redis says that it did not run it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use redis::{Cmd, Pipeline, ServerError, Value};
use tokio::time::Instant;

use super::script::Script;
use crate::client::failure;
use crate::client::gate::batch::LARGE;
use crate::client::gate::dedicated::Dedicated;
use crate::client::topology::cluster;
use crate::client::topology::node::{Node, Reply};
use crate::client::topology::routes::Topology;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::sleep;

const MAX_ATTEMPTS: usize = 64;
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

/// Which connection a command takes. The sizes are of what it moves, in bytes.
pub(crate) enum Lane<'a> {
    /// A shared one, in a pipeline with other commands.
    Pipelined(usize),
    /// A shared one, by itself.
    Direct,
    Bulk(usize),
    Dedicated {
        connection: &'a mut Dedicated,
        blocks_for: Duration,
        reply_size: usize,
    },
}

impl Lane<'_> {
    pub(crate) fn shared(size: usize) -> Self {
        if size > LARGE {
            Self::Bulk(size)
        } else {
            Self::Pipelined(size)
        }
    }
}

/// One command on its way. A refusal that is final comes back as a value.
pub(crate) struct Dispatch<'a> {
    pub(crate) topology: &'a Topology,
    pub(crate) slot: u16,
    pub(crate) script: Option<&'static Script>,
    pub(crate) lane: Lane<'a>,
}

impl Dispatch<'_> {
    pub(crate) async fn send(mut self, command: Cmd) -> Result<Value> {
        let (Lane::Pipelined(size), Some(node)) = (&self.lane, self.topology.route(self.slot))
        else {
            return self.unpipelined(command).boxed().await;
        };
        match node.send(command, *size).await? {
            Reply::Value(value) => Ok(value),
            Reply::Refused(refused) => {
                let (refusal, command) = *refused;
                self.after_refusal(node, command, refusal).boxed().await
            }
        }
    }

    async fn unpipelined(&mut self, command: Cmd) -> Result<Value> {
        // The wait for discovery counts as silence.
        let deadline = Instant::now() + self.topology.config.timeout;
        let node = self.topology.node_for(self.slot).await?;
        let mut pipeline = Pipeline::with_capacity(1);
        pipeline.add_command(command);
        let pipeline = Arc::new(pipeline);
        let reply = self.attempt(&node, &pipeline, deadline).await?;
        match (reply, pipeline.cmd_iter().next()) {
            (Value::ServerError(refusal), Some(command)) => {
                (self.after_refusal(node, command.clone(), refusal).boxed()).await
            }
            (value, _) => Ok(value),
        }
    }

    pub(crate) async fn after_refusal(
        &mut self,
        mut node: Arc<Node>,
        mut command: Cmd,
        mut refusal: ServerError,
    ) -> Result<Value> {
        let give_up_at = node.server().deadline();
        let mut is_asking = false;
        let mut has_met_replica = false;
        for _ in 0..MAX_ATTEMPTS {
            match (failure::code_of(&refusal), self.script) {
                ("NOSCRIPT", Some(script)) => command = script.spelled_out(&command),
                (code @ ("MOVED" | "ASK"), _) if self.topology.is_cluster => {
                    is_asking = code == "ASK";
                    if !is_asking {
                        self.topology.refresh.notify_one();
                    }
                    node = cluster::redirect_target(&refusal, &node.server().connector)
                        .and_then(|target| self.topology.node_at(&target))
                        .ok_or_else(Error::unexpected_reply)?;
                }
                ("TRYAGAIN", _) if Instant::now() + MIGRATION_PAUSE * 2 < give_up_at => {
                    sleep(MIGRATION_PAUSE).await;
                    (node, is_asking) = (self.topology.node_for(self.slot).await?, false);
                }
                ("READONLY", _) if !has_met_replica => {
                    has_met_replica = true;
                    node = self.topology.node_for(self.slot).await?;
                }
                (code, _) => {
                    if code == "CLUSTERDOWN" {
                        self.topology.refresh.notify_one();
                    }
                    return Ok(Value::ServerError(refusal));
                }
            }
            let mut pipeline = Pipeline::new();
            if is_asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(command.clone());
            let (pipeline, deadline) = (Arc::new(pipeline), node.server().deadline());
            match self.attempt(&node, &pipeline, deadline).await? {
                Value::ServerError(next) => refusal = next,
                value => return Ok(value),
            }
        }
        Err(Error::new(
            ErrorKind::Unavailable,
            "the Cluster keeps redirecting; a slot is being moved",
        ))
    }

    async fn attempt(
        &mut self,
        node: &Arc<Node>,
        pipeline: &Arc<Pipeline>,
        deadline: Instant,
    ) -> Result<Value> {
        // Erased: with the futures of connecting inside it, proving a user's handler `Send`
        // overflows the compiler's recursion limit.
        let mut replies = match &mut self.lane {
            Lane::Pipelined(_) | Lane::Direct => node.server().exchange(pipeline, deadline).await,
            Lane::Bulk(size) => node.bulk().exchange(pipeline, *size).boxed().await,
            Lane::Dedicated {
                connection,
                blocks_for,
                reply_size,
            } => {
                let exchange = connection.exchange(node, pipeline, *blocks_for, *reply_size);
                exchange.boxed().await
            }
        }?;
        replies.pop().ok_or_else(Error::unexpected_reply)
    }
}
