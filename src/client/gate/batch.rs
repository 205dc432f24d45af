//! One owner's queue at the gate. It sends requests at once while they are few, and batches under load.
//!
//! A batch is whatever arrives until the runtime has polled its other ready tasks, so batching adds
//! no round trip. While Redis has many requests to work on, the next batch grows for up to a
//! millisecond. What does not fit the owner's window waits here, where it delays no other owner,
//! and where urgent requests overtake it.

mod flush;
mod window;

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, err};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use self::flush::Flush;
use self::window::Window;
use super::turn::Turn;
use crate::client::handle::Redis;
use crate::error::{Error, Result};
use crate::runtime::Home;

/// A request that moves more bytes than this, or makes as much work, takes the bulk lane.
pub(crate) const LARGE: usize = 16 * 1024;

/// Beyond this many, requests are refused.
const MAX_WAITING: usize = 65_536;

/// How many timeouts a request may wait for its turn.
const MAX_WAIT: u32 = 10;

/// What the requests of one batch may weigh together.
pub(crate) const BATCH_WEIGHT: usize = 4 * LARGE;

/// A queue this long, and as long as what is in flight, does not wait for the other ready tasks.
/// Redis then works on it while the process reads the next requests.
const MIN_EARLY_BATCH: usize = 16;

/// For fewer requests than this, a batch saves less than the task that sends it costs in waiting.
const FEW: usize = 4;

/// With this many in flight, a shorter queue waits for more, since each call has a fixed cost.
const BUSY: usize = 32;

/// Work that is cheaper for many requests together.
pub(crate) trait Batch: Send + Sync + 'static {
    type Request: Send + 'static;
    type Reply: Send + 'static;

    /// The most requests in one batch.
    const MAX_SIZE: usize;

    /// Whether a larger batch saves enough to be worth a short wait under load.
    const GATHERS: bool = true;

    /// The bytes that `request` moves, or as many as stand for its work. One that is over
    /// [`LARGE`] is run alone, in the bulk lane.
    fn size(_request: &Self::Request) -> usize {
        0
    }

    /// Gives one reply for each request, in order. An error fails them all.
    ///
    /// After a refusal for mixing shards, each request is run again alone.
    fn run(
        &self,
        requests: &mut [Self::Request],
    ) -> impl Future<Output = Result<Vec<Self::Reply>>> + Send;
}

pub(crate) struct Batcher<B: Batch>(Arc<Shared<B>>);

struct Shared<B: Batch> {
    batch: B,
    home: Home,
    max_wait: Duration,
    waiting: AtomicUsize,
    /// Nothing is queued, and the latest flush found few requests.
    is_light: AtomicBool,
    state: Mutex<State<B>>,
    /// A pointer, so that flushing is compiled with this crate and not with each caller.
    spawn_flush: fn(&Arc<Self>, bool),
}

struct State<B: Batch> {
    queue: VecDeque<Queued<B>>,
    urgent: VecDeque<Queued<B>>,
    window: Window,
    in_flight: Load,
    /// How often the queue has been flushed.
    flushes: u64,
    /// A task is about to flush it without waiting.
    is_flush_due: bool,
    /// The queue waits for a batch to end: for room in the window, or to grow meanwhile.
    is_held_back: bool,
}

#[derive(Clone, Copy, Default)]
struct Load {
    requests: usize,
    weight: usize,
}

impl Load {
    fn remove(&mut self, other: Self) {
        self.requests -= other.requests;
        self.weight -= other.weight;
    }
}

impl<B: Batch> State<B> {
    fn is_worth_gathering(&self) -> bool {
        B::GATHERS
            && self.urgent.is_empty()
            && self.in_flight.requests >= BUSY.max(self.queue.len() + 1)
    }

    /// True for the one caller who must then start the flush.
    fn claim_flush(&mut self) -> bool {
        self.next_queue(0).is_some() && !std::mem::replace(&mut self.is_flush_due, true)
    }

    /// The queue whose first request may go beside `taken` more weight.
    fn next_queue(&mut self, taken: usize) -> Option<&mut VecDeque<Queued<B>>> {
        let weight = self.in_flight.weight + taken;
        if !self.urgent.is_empty() && weight < self.window.size() + window::MAX {
            return Some(&mut self.urgent);
        }
        (weight < self.window.size() && !self.queue.is_empty()).then_some(&mut self.queue)
    }
}

struct Queued<B: Batch> {
    group: u64,
    weight: usize,
    /// `None` for an urgent request.
    refused_at: Option<Instant>,
    request: B::Request,
    reply: oneshot::Sender<Result<B::Reply>>,
}

impl<B: Batch> Clone for Batcher<B> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<B: Batch> Batcher<B> {
    pub(crate) fn new(redis: &Redis, batch: B) -> Self {
        Self::at(&redis.topology().home, redis.timeout(), batch)
    }

    pub(crate) fn at(home: &Home, timeout: Duration, batch: B) -> Self {
        Self(Arc::new(Shared {
            batch,
            home: home.clone(),
            max_wait: timeout * MAX_WAIT,
            waiting: AtomicUsize::new(0),
            is_light: AtomicBool::new(false),
            spawn_flush: Flush::spawn,
            state: Mutex::new(State {
                queue: VecDeque::new(),
                urgent: VecDeque::new(),
                window: Window::new(timeout / 8),
                in_flight: Load::default(),
                flushes: 0,
                is_flush_due: false,
                is_held_back: false,
            }),
        }))
    }

    pub(crate) fn batch(&self) -> &B {
        &self.0.batch
    }

    /// Only requests of one `group` share a batch; see `Redis::batch_group`.
    pub(crate) fn submit(&self, group: u64, request: B::Request) -> Submission<'_, B> {
        Submission {
            batcher: self,
            group,
            request: Some(request),
            sent: None,
        }
    }

    /// For one of many small requests. It joins the queue now, and goes out whether or not it is
    /// polled, so the replies can be awaited one after the other.
    pub(crate) fn submit_now(&self, group: u64, request: B::Request) -> Submission<'_, B> {
        let waiting = Counted::new(&self.0.waiting, 1);
        let size = B::size(&request);
        let route = self.queue(group, request, size, &waiting);
        let route = route.unwrap_or_else(|error| Route::Alone(err(error).boxed()));
        Submission {
            batcher: self,
            group,
            request: None,
            sent: Some((route, waiting)),
        }
    }

    fn send(&self, group: u64, request: B::Request) -> Result<(Route<'_, B>, Counted<'_>)> {
        let size = B::size(&request);
        let waiting = Counted::new(&self.0.waiting, usize::from(size <= LARGE));
        let is_one_of_few = waiting.before < FEW && self.0.is_light.load(Relaxed);
        if waiting.before == 0 || is_one_of_few || size > LARGE {
            let turn = Turn {
                is_urgent: Turn::current().is_urgent,
                is_admitted: size <= LARGE,
                large_size: if size > LARGE { size } else { 0 },
            };
            let running = turn.of(run_alone(&self.0.batch, request));
            return Ok((Route::Alone(running.boxed()), waiting));
        }
        Ok((self.queue(group, request, size, &waiting)?, waiting))
    }

    fn queue(
        &self,
        group: u64,
        request: B::Request,
        size: usize,
        waiting: &Counted<'_>,
    ) -> Result<Route<'_, B>> {
        let Turn { is_urgent, .. } = Turn::current();
        if waiting.before >= MAX_WAITING && !is_urgent {
            return Err(Error::overload());
        }
        self.0.home.visit()?;
        let (reply, receiver) = oneshot::channel();
        self.enqueue(Queued {
            group,
            weight: size.max(BATCH_WEIGHT / B::MAX_SIZE),
            refused_at: (!is_urgent).then(|| Instant::now() + self.0.max_wait),
            request,
            reply,
        });
        Ok(Route::Queued(receiver))
    }

    fn enqueue(&self, queued: Queued<B>) {
        let mut state = self.0.state.lock();
        self.0.is_light.store(false, Relaxed);
        if state.queue.len() >= 2 * MAX_WAITING {
            state.queue.retain(|entry| !entry.reply.is_closed());
        }
        let queue = match queued.refused_at {
            Some(_) => &mut state.queue,
            None => &mut state.urgent,
        };
        queue.push_back(queued);
        let length = queue.len();
        let is_early =
            length >= MIN_EARLY_BATCH.max(state.in_flight.requests) && state.claim_flush();
        drop(state);
        if length == 1 || is_early {
            (self.0.spawn_flush)(&self.0, is_early);
        }
    }
}

/// A request on its way. As an `async fn` it would hold the request several times over, in the
/// future of every caller.
pub(crate) struct Submission<'a, B: Batch> {
    batcher: &'a Batcher<B>,
    group: u64,
    /// Until the first poll.
    request: Option<B::Request>,
    sent: Option<(Route<'a, B>, Counted<'a>)>,
}

enum Route<'a, B: Batch> {
    Alone(BoxFuture<'a, Result<B::Reply>>),
    Queued(oneshot::Receiver<Result<B::Reply>>),
}

impl<B: Batch> Unpin for Submission<'_, B> {}

impl<B: Batch> Future for Submission<'_, B> {
    type Output = Result<B::Reply>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(request) = self.request.take() {
            self.sent = Some(self.batcher.send(self.group, request)?);
        }
        let reply = match &mut self.sent {
            Some((Route::Alone(running), _)) => Some(ready!(running.poll_unpin(cx))),
            Some((Route::Queued(receiver), _)) => ready!(receiver.poll_unpin(cx)).ok(),
            None => None,
        };
        self.sent = None;
        Poll::Ready(reply.unwrap_or_else(|| Err(Error::unexpected_reply())))
    }
}

async fn run_alone<B: Batch>(batch: &B, request: B::Request) -> Result<B::Reply> {
    let mut replies = batch.run(&mut [request]).await?;
    replies.pop().ok_or_else(Error::unexpected_reply)
}

/// Adds to a counter until it is dropped.
pub(crate) struct Counted<'a> {
    counter: &'a AtomicUsize,
    amount: usize,
    before: usize,
}

impl<'a> Counted<'a> {
    pub(crate) fn new(counter: &'a AtomicUsize, amount: usize) -> Self {
        Self {
            before: counter.fetch_add(amount, Relaxed),
            counter,
            amount,
        }
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.counter.fetch_sub(self.amount, Relaxed);
    }
}

#[cfg(test)]
mod tests;
