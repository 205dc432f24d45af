//! The bulk lane: connections of their own for large values, so that these hold up no small command.
//!
//! Only a few bytes are under way at once, and the rest wait. Each subject and each sender has one
//! command at the front, so they take turns, and whoever sends the most waits the longest.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use redis::{Pipeline, Value};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit, oneshot};

use super::command::{LINES, sender_line, subject_line};
use super::server::Server;
use crate::client::connection::deadline::transfer_time;
use crate::client::connection::pool::Pool;
use crate::client::gate::batch::Counted;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::timeout;

/// The bytes under way. A larger command goes alone.
const WINDOW: usize = 2 << 20;

/// The bytes that one sender may have waiting.
const MAX_WAITING: usize = 1 << 30;

/// How many timeouts a command may wait for its turn.
const MAX_WAIT: u32 = 120;

pub(crate) struct BulkLane {
    server: Arc<Server>,
    pool: Pool,
    window: Semaphore,
    subjects: Box<[Mutex<()>]>,
    senders: Box<[Sender]>,
}

#[derive(Default)]
struct Sender {
    turn: Mutex<()>,
    waiting: AtomicUsize,
}

impl BulkLane {
    pub(crate) fn new(server: &Arc<Server>) -> Self {
        Self {
            server: Arc::clone(server),
            pool: Pool::on_demand(&server.connector, &server.breaker),
            window: Semaphore::new(WINDOW),
            subjects: (0..LINES).map(|_| Mutex::default()).collect(),
            senders: (0..LINES).map(|_| Sender::default()).collect(),
        }
    }

    /// One round trip that moves `size` bytes. Refusals come back as values.
    pub(crate) async fn exchange(
        self: &Arc<Self>,
        pipeline: &Arc<Pipeline>,
        size: usize,
    ) -> Result<Vec<Value>> {
        self.server.check()?;
        let (lane, pipeline) = (Arc::clone(self), Arc::clone(pipeline));
        let (mut caller, replies) = oneshot::channel();
        // A task, since a caller that is not being polled must not keep its turn, and since the
        // bytes stay on the link even if the caller leaves.
        self.server.connector.home.run(Box::pin(async move {
            let waiting = lane.wait_for_room(&pipeline, size);
            let room = tokio::select! {
                biased;
                () = caller.closed() => return,
                room = timeout(lane.server.timeout() * MAX_WAIT, waiting) => room,
            };
            let replies = match room.unwrap_or_else(|_| Err(Error::overload())) {
                Ok(_room) => lane.transfer(&pipeline, size).await,
                Err(error) => Err(error),
            };
            let _ = caller.send(replies);
        }));
        replies.await.unwrap_or_else(|_| {
            let error = Error::new(ErrorKind::Unavailable, "the handle's runtime has ended");
            Err(error.with_may_have_run(true))
        })
    }

    async fn transfer(&self, pipeline: &Pipeline, size: usize) -> Result<Vec<Value>> {
        let Self { server, pool, .. } = self;
        server.breaker.check()?;
        let link = server.while_answering(Duration::ZERO, pool.share()).await;
        let link = link.map_err(|error| error.with_may_have_run(false))?;
        let limit = server.timeout() + transfer_time(size.max(WINDOW));
        let exchange = server.exchange_on(&link, pipeline, limit);
        let replies = server.while_answering(Duration::ZERO, exchange).await;
        replies.inspect_err(|_| link.mark_broken())
    }

    async fn wait_for_room(&self, pipeline: &Pipeline, size: usize) -> Result<SemaphorePermit<'_>> {
        let command = pipeline.cmd_iter().last();
        let sender = &self.senders[command.map_or(0, sender_line)];
        if sender.waiting.load(Relaxed) >= MAX_WAITING {
            return Err(Error::overload());
        }
        let _waiting = Counted::new(&sender.waiting, size.min(MAX_WAITING));
        let _subject_turn = self.subjects[command.map_or(0, subject_line)].lock().await;
        let _sender_turn = sender.turn.lock().await;
        let room = self.window.acquire_many(size.min(WINDOW) as u32);
        room.await.map_err(|_| Error::overload())
    }
}
