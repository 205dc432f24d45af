//! One master, and the ways to it: pipelines of small commands, the bulk lane and the feed.

use std::sync::{Arc, OnceLock};

use redis::{Cmd, Pipeline, ServerError, Value};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::client::connection::connector::Connector;
use crate::client::gate::batch::{Batch, Batcher, LARGE};
use crate::client::gate::bulk::BulkLane;
use crate::client::gate::command::{LINES, sender_line};
use crate::client::gate::server::Server;
use crate::client::subscription::feed::{Feed, FeedSlot};
use crate::error::Result;

pub(crate) struct Node {
    server: Arc<Server>,
    /// One for each sender, so that a backlog delays only the sender that has it.
    pipelines: Box<[OnceLock<Batcher<Pipelining>>]>,
    bulk: OnceLock<Arc<BulkLane>>,
    feed: FeedSlot,
    /// Cancelled when the server stops being a master of the topology.
    pub(crate) retired: CancellationToken,
}

pub(crate) enum Reply {
    Value(Value),
    /// Carries the command back, in case it is to be sent again.
    Refused(Box<(ServerError, Cmd)>),
}

impl Node {
    /// `refresh_topology` is notified whenever the server may have lost its role.
    pub(crate) fn new(connector: Connector, refresh_topology: Arc<Notify>) -> Self {
        Self {
            server: Arc::new(Server::new(connector, refresh_topology)),
            pipelines: (0..LINES).map(|_| OnceLock::new()).collect(),
            bulk: OnceLock::new(),
            feed: FeedSlot::default(),
            retired: CancellationToken::new(),
        }
    }

    pub(crate) fn server(&self) -> &Server {
        &self.server
    }

    pub(crate) async fn feed(&self) -> Result<Arc<Feed>> {
        self.feed.get(&self.server.connector, &self.retired).await
    }

    pub(crate) fn bulk(&self) -> &Arc<BulkLane> {
        self.bulk
            .get_or_init(|| Arc::new(BulkLane::new(&self.server)))
    }

    /// For a small command that moves `size` bytes. Under load it shares a write and a timer.
    pub(crate) async fn send(&self, command: Cmd, size: usize) -> Result<Reply> {
        self.server.check()?;
        let Connector { home, config, .. } = &self.server.connector;
        let new = || Batcher::at(home, config.timeout, Pipelining(Arc::clone(&self.server)));
        let pipeline = self.pipelines[sender_line(&command)].get_or_init(new);
        pipeline.submit(0, (command, size.min(LARGE))).await
    }
}

struct Pipelining(Arc<Server>);

impl Batch for Pipelining {
    type Request = (Cmd, usize);
    type Reply = Reply;

    const MAX_SIZE: usize = 256;
    const GATHERS: bool = false;

    fn size(&(_, size): &Self::Request) -> usize {
        size
    }

    async fn run(&self, commands: &mut [Self::Request]) -> Result<Vec<Reply>> {
        let mut pipeline = Pipeline::with_capacity(commands.len());
        for (command, _) in commands {
            pipeline.add_command(std::mem::take(command));
        }
        let values = self.0.exchange(&pipeline, self.0.deadline()).await?;
        let replies = values.into_iter().zip(pipeline.cmd_iter());
        Ok(replies
            .map(|(value, command)| match value {
                Value::ServerError(refusal) => Reply::Refused(Box::new((refusal, command.clone()))),
                value => Reply::Value(value),
            })
            .collect())
    }
}
