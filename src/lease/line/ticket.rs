//! One attempt at one key, which leaves Redis however it ends.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tokio_util::sync::ReusableBoxFuture;

use super::lines::{Lines, PendingAnswer};
use super::script::{Action, Answer};
use crate::client::KeyName;
use crate::error::Result;
use crate::lease::held::Holding;
use crate::shutdown::{Owner, Work};

/// Usual ones fit inline.
pub(super) type Token = SmallVec<[u8; 40]>;

pub(crate) struct Ticket {
    pub(crate) key: KeyName,
    pub(super) serial: u64,
    pub(super) lease: Duration,
    token: Token,
    longer_token: OnceLock<Box<[u8]>>,
    limit: Option<Arc<AtomicU32>>,
}

impl Ticket {
    pub(super) fn new(key: KeyName, serial: u64, token: Token, lease: Duration) -> Self {
        Self {
            key,
            serial,
            lease,
            token,
            longer_token: OnceLock::new(),
            limit: None,
        }
    }

    /// For a semaphore, whose script is told the current limit in each step.
    pub(crate) fn with_limit(mut self, limit: Arc<AtomicU32>) -> Self {
        self.limit = Some(limit);
        self
    }

    pub(super) fn limit(&self) -> Option<u32> {
        self.limit.as_ref().map(|limit| limit.load(Relaxed))
    }

    /// The ticket's name in Redis: `store.serial`, and then whatever its script needs to know of it.
    /// The first part names the channel that wakes it.
    pub(super) fn token(&self) -> &[u8] {
        self.longer_token.get().map_or(&self.token, |longer| longer)
    }

    /// Adds to the token, once, for a script that then knows the ticket by both names.
    pub(crate) fn extend_token(&self, suffix: &str) {
        self.longer_token
            .get_or_init(|| [&self.token, suffix.as_bytes()].concat().into());
    }
}

/// `format!` costs ten times as much.
pub(super) fn decimal(mut number: u64) -> SmallVec<[u8; 20]> {
    let length = number.checked_ilog10().unwrap_or(0) as usize + 1;
    let mut digits = [b'0'; 20];
    for digit in digits[..length].iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    SmallVec::from_buf_and_len(digits, length)
}

/// Whenever it is dropped, also in the middle of a request, its ticket leaves Redis.
pub(crate) struct TicketGuard {
    pub(crate) store: Arc<Lines>,
    pub(crate) ticket: Arc<Ticket>,
    /// The latest request. It is kept here so that it outlives a cancelled caller, and the removal
    /// cannot overtake it.
    request: Option<PendingAnswer>,
    unanswered: Option<Action>,
    is_in_redis: bool,
    /// A request failed in a way that leaves open whether it ran, or will.
    is_in_doubt: bool,
    /// A process that exits now would leave the ticket to its lease.
    _work: Work,
}

impl TicketGuard {
    pub(crate) fn new(store: &Arc<Lines>, ticket: Ticket) -> Self {
        Self {
            store: Arc::clone(store),
            ticket: Arc::new(ticket),
            request: None,
            unanswered: None,
            is_in_redis: false,
            is_in_doubt: false,
            _work: store.redis().tracker().begin(Owner::Lock),
        }
    }

    pub(crate) fn is_in_redis(&self) -> bool {
        self.is_in_redis
    }

    /// Tries for the key, or waits for it.
    pub(crate) async fn enter(&mut self, action: Action) -> Result<Answer> {
        self.send(action);
        always_waiting(|cx| self.poll_answer(cx)).await
    }

    fn send(&mut self, action: Action) {
        let (store, ticket) = (Arc::clone(&self.store), Arc::clone(&self.ticket));
        self.keep_request(action, async move { store.send(action, &ticket).await });
    }

    fn keep_request(
        &mut self,
        action: Action,
        next: impl Future<Output = Result<Answer>> + Send + 'static,
    ) {
        self.unanswered = Some(action);
        match &mut self.request {
            Some(request) => request.set(next),
            None => self.request = Some(ReusableBoxFuture::new(next)),
        }
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<Answer>> {
        let Some(request) = &mut self.request else {
            return Poll::Ready(Ok(Answer::NotHeld));
        };
        let answer = ready!(request.poll(cx));
        match (self.unanswered.take(), &answer) {
            (Some(Action::Leave), Ok(Answer::Held { .. } | Answer::NotHeld)) => {
                self.is_in_redis = false
            }
            (Some(Action::Leave), _) | (_, Ok(Answer::NotHeld | Answer::Refused(_))) => {}
            (_, Ok(Answer::Held { .. } | Answer::Waiting(_))) => self.is_in_redis = true,
            (_, Err(error)) => self.is_in_doubt |= error.may_have_run(),
        }
        Poll::Ready(answer)
    }

    /// Lets a request that nobody awaits any more run to its end.
    pub(crate) fn detach(&mut self) {
        if let Some(action) = self.unanswered
            && let Some(request) = self.request.take()
        {
            let task = self.store.redis().spawn(Owner::Lock, request);
            self.keep_request(action, async { task.await? });
        }
    }

    /// Leaves the ticket in Redis until its lease ends.
    pub(crate) fn keep(mut self) {
        self.is_in_redis = false;
    }

    /// Says whether the ticket held its key until now.
    pub(crate) fn leave(self) -> impl Future<Output = Result<bool>> + Send {
        self
    }
}

/// It [leaves](Self::leave). As its own future, it needs no further allocation for that.
impl Future for TicketGuard {
    type Output = Result<bool>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        loop {
            match self.unanswered {
                None => self.send(Action::Leave),
                Some(Action::Leave) => return self.poll_answer(cx).map(|it| it?.is_held()),
                Some(_) => drop(ready!(self.poll_answer(cx))),
            }
        }
    }
}

/// Is pending at least once, even if another thread has the answer before the first poll looks.
/// That is how a request's early reads learn that they are older than its lock.
async fn always_waiting<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    let mut has_waited = false;
    let noting = |cx: &mut Context<'_>| {
        let polled = poll(cx);
        has_waited |= polled.is_pending();
        polled
    };
    let answer = poll_fn(noting).await;
    if !has_waited {
        tokio::task::yield_now().await;
    }
    answer
}

impl Holding for TicketGuard {
    fn renew(&self) -> BoxFuture<'static, Result<bool>> {
        let (store, ticket) = (Arc::clone(&self.store), Arc::clone(&self.ticket));
        Box::pin(async move { store.send(Action::Renew, &ticket).await?.is_held() })
    }

    fn release(self: Box<Self>) -> BoxFuture<'static, Result<bool>> {
        Box::into_pin(self)
    }
}

impl Drop for TicketGuard {
    fn drop(&mut self) {
        let is_entering = self.unanswered.is_some_and(|it| it != Action::Leave);
        if self.is_in_redis || self.is_in_doubt || is_entering {
            let unanswered = self.request.take().filter(|_| is_entering);
            (self.store).abandon(Arc::clone(&self.ticket), unanswered, self.is_in_doubt);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::Poll;

    use futures_util::FutureExt;

    #[tokio::test]
    async fn an_answer_that_is_there_at_once_still_makes_the_caller_wait() {
        let mut answering = pin!(super::always_waiting(|_| Poll::Ready(7)));
        assert_eq!(answering.as_mut().now_or_never(), None);
        assert_eq!(answering.await, 7);
    }

    #[test]
    fn numbers_are_written_as_by_format() {
        for number in [0, 9, 10, 999, 1000, 1_234_567_890, u64::MAX] {
            assert_eq!(*super::decimal(number), *number.to_string().as_bytes());
        }
    }
}
