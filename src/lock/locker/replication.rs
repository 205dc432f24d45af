//! Renewals that count only once replicas have them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, MutexGuard};

use super::handle::LOCK;
use crate::client::{Batch, Batcher, Dedicated};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::held::Holding;
use crate::lease::line::{Action, Answer, LineScript, Request, Ticket, TicketGuard};
use crate::runtime::timeout;

/// `WAIT` blocks its connection, so it runs on a few of its own, opened when first needed.
const CONNECTIONS: usize = 16;
const CLUSTER_SLOTS: usize = 16_384;

pub(crate) struct Replication(Batcher<ConfirmedScript>);

struct ConfirmedScript {
    script: LineScript,
    replicas: u32,
    limit: Duration,
    connections: [Mutex<Dedicated>; CONNECTIONS],
}

impl Replication {
    pub(super) fn new(script: LineScript, replicas: u32, limit: Duration) -> Arc<Self> {
        Arc::new(Self(Batcher::new(
            &script.redis.clone(),
            ConfirmedScript {
                script,
                replicas,
                limit,
                connections: Default::default(),
            },
        )))
    }

    /// Replicas get writes in order, so those that have a renewal have the grant before it.
    pub(super) async fn confirm(self: &Arc<Self>, guard: TicketGuard) -> Result<Replicated> {
        if !self.send_renewal(Arc::clone(&guard.ticket)).await? {
            return Err(LOCK.too_late());
        }
        Ok(Replicated(guard, Arc::clone(self)))
    }

    pub(crate) fn send_renewal(
        &self,
        ticket: Arc<Ticket>,
    ) -> impl Future<Output = Result<bool>> + Send {
        let group = self.0.batch().script.redis.batch_group(&ticket.key);
        let request = Request {
            action: Action::Renew,
            ticket,
            abandoned: Vec::new(),
        };
        async move { self.0.submit(group, request).await?.is_held() }
    }
}

/// A ticket whose renewals the replicas confirm.
pub(super) struct Replicated(TicketGuard, Arc<Replication>);

impl Holding for Replicated {
    fn renew(&self) -> BoxFuture<'static, Result<bool>> {
        let (ticket, replication) = (Arc::clone(&self.0.ticket), Arc::clone(&self.1));
        Box::pin(async move { replication.send_renewal(ticket).await })
    }

    fn release(self: Box<Self>) -> BoxFuture<'static, Result<bool>> {
        Box::pin(self.0.leave())
    }
}

impl ConfirmedScript {
    async fn connection_for(&self, ticket: &Ticket) -> Result<MutexGuard<'_, Dedicated>> {
        let redis = &self.script.redis;
        let index = if redis.is_cluster() {
            // Neighbouring slots are mostly on one server, so the connection seldom has to move.
            redis.batch_group(&ticket.key) as usize * CONNECTIONS / CLUSTER_SLOTS
        } else if let Some(idle) = self.connections.iter().find_map(|one| one.try_lock().ok()) {
            return Ok(idle);
        } else {
            fastrand::usize(..CONNECTIONS)
        };
        let turn = timeout(redis.timeout(), self.connections[index].lock());
        turn.await.map_err(|_| {
            Error::new(
                ErrorKind::Unavailable,
                "replicas confirm locks too slowly; check that they keep up",
            )
        })
    }
}

impl Batch for ConfirmedScript {
    type Request = Request;
    type Reply = Answer;

    const MAX_SIZE: usize = LineScript::MAX_SIZE;

    async fn run(&self, requests: &mut [Request]) -> Result<Vec<Answer>> {
        let Some(first) = requests.first() else {
            return Ok(Vec::new());
        };
        let mut connection = self.connection_for(&first.ticket).await?;
        let replies = self.script.call(requests, Some(&mut connection)).await?;
        let answers: Option<Vec<_>> = replies.into_iter().collect();
        let mut answers = answers.ok_or_else(Error::unexpected_reply)?;
        let (wanted, limit) = (self.replicas, self.limit);
        let confirmed = connection.wait_for_replicas(wanted, limit).await?;
        if confirmed < wanted {
            let message = format!(
                "{confirmed} of {wanted} replicas confirmed the lock within {limit:?}; check that they are connected"
            );
            let error = Error::new(ErrorKind::Unavailable, message);
            for answer in &mut answers {
                if matches!(answer, Answer::Held { .. }) {
                    *answer = Answer::Refused(error.clone());
                }
            }
        }
        Ok(answers)
    }
}
