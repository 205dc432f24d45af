//! Sends a command to its server, and again where Redis says that it did not run it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use redis::{Cmd, Pipeline, ServerError, Value};
use tokio::time::Instant;

use super::dedicated::Dedicated;
use super::node::{Node, Reply};
use super::script::Script;
use super::topology::Topology;
use super::{cluster, failure};
use crate::error::{Error, ErrorKind, Result};

const MAX_ATTEMPTS: usize = 64;
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

/// One command on its way. A refusal that is final comes back as a value.
pub(super) struct Dispatch<'a> {
    topology: &'a Topology,
    slot: u16,
    script: Option<&'static Script>,
    pub(super) deadline: Instant,
}

impl<'a> Dispatch<'a> {
    pub(super) fn new(topology: &'a Topology, slot: u16, script: Option<&'static Script>) -> Self {
        Self {
            topology,
            slot,
            script,
            deadline: Instant::now() + topology.settings.timeout,
        }
    }

    pub(super) async fn shared(self, command: Cmd) -> Result<Value> {
        let Some(node) = self.topology.route(self.slot) else {
            // A pipeline would start a new deadline after the wait for discovery.
            return self.unpipelined(command, None).boxed().await;
        };
        match node.send(command).await? {
            Reply::Value(value) => Ok(value),
            Reply::Refused(refused) => {
                let (refusal, command) = *refused;
                Box::pin(self.after_refusal(node, command, refusal, None)).await
            }
        }
    }

    /// Skips the pipelining, for a command that is a batch already.
    pub(super) async fn shared_at_once(self, command: Cmd) -> Result<Value> {
        self.unpipelined(command, None).await
    }

    pub(super) async fn dedicated(
        mut self,
        command: Cmd,
        connection: &mut Dedicated,
        blocks_for: Duration,
    ) -> Result<Value> {
        self.deadline += blocks_for;
        self.unpipelined(command, Some(connection)).await
    }

    async fn unpipelined(
        &self,
        command: Cmd,
        mut dedicated: Option<&mut Dedicated>,
    ) -> Result<Value> {
        let node = self.topology.node_for(self.slot).await?;
        let mut pipeline = Pipeline::with_capacity(1);
        pipeline.add_command(command);
        let reply = self.attempt(&node, &pipeline, dedicated.as_deref_mut());
        match (reply.await?, pipeline.cmd_iter().next()) {
            (Value::ServerError(refusal), Some(command)) => {
                Box::pin(self.after_refusal(node, command.clone(), refusal, dedicated)).await
            }
            (value, _) => Ok(value),
        }
    }

    pub(super) async fn after_refusal(
        &self,
        mut node: Arc<Node>,
        mut command: Cmd,
        mut refusal: ServerError,
        mut dedicated: Option<&mut Dedicated>,
    ) -> Result<Value> {
        let mut is_asking = false;
        let mut has_met_replica = false;
        for _ in 0..MAX_ATTEMPTS {
            match (failure::code_of(&refusal), self.script) {
                ("NOSCRIPT", Some(script)) => command = script.spelled_out(&command),
                (code @ ("MOVED" | "ASK"), _) if self.topology.is_cluster => {
                    is_asking = code == "ASK";
                    if !is_asking {
                        self.topology.suspicion.notify_one();
                    }
                    node = cluster::redirect_target(&refusal, &node.server().connector)
                        .and_then(|target| self.topology.node_at(&target))
                        .ok_or_else(Error::unexpected_reply)?;
                }
                ("TRYAGAIN", _) if Instant::now() + MIGRATION_PAUSE * 2 < self.deadline => {
                    tokio::time::sleep(MIGRATION_PAUSE).await;
                    (node, is_asking) = (self.topology.node_for(self.slot).await?, false);
                }
                ("READONLY", _) if !has_met_replica => {
                    has_met_replica = true;
                    node = self.topology.node_for(self.slot).await?;
                }
                (code, _) => {
                    if code == "CLUSTERDOWN" {
                        self.topology.suspicion.notify_one();
                    }
                    return Ok(Value::ServerError(refusal));
                }
            }
            let mut pipeline = Pipeline::new();
            if is_asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(command.clone());
            let reply = self.attempt(&node, &pipeline, dedicated.as_deref_mut());
            match reply.await? {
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
        &self,
        node: &Arc<Node>,
        pipeline: &Pipeline,
        dedicated: Option<&mut Dedicated>,
    ) -> Result<Value> {
        let mut replies = match dedicated {
            Some(connection) => {
                // Erased: with the futures of connecting inside it, proving a user's handler `Send`
                // overflows the compiler's recursion limit.
                connection
                    .exchange(node, pipeline, self.deadline)
                    .boxed()
                    .await?
            }
            None => node.server().exchange(pipeline, self.deadline).await?,
        };
        replies.pop().ok_or_else(Error::unexpected_reply)
    }
}
