//! The requests and answers of `lock.lua`.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use redis::Value;

use crate::client::{Batch, Dedicated, KeyName, Redis, Script, millis};
use crate::error::{Error, ErrorKind, Result};

static LOCK: Script = Script::new(include_str!("lock.lua"));

/// The longest that a waiter keeps its place without asking again. It bounds what dead waiters
/// cost the living.
pub(super) const MAX_PLACE_TTL: Duration = Duration::from_secs(2);

const MAX_LINE: usize = 10_000;

/// One attempt at one lock.
pub(super) struct Ticket {
    pub(super) key: KeyName,
    /// `locker.serial`. The first half names the channel that wakes it.
    pub(super) token: String,
    pub(super) serial: u64,
    pub(super) lease: Duration,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Try,
    Wait,
    Renew,
    Leave,
}

impl Action {
    fn as_str(self) -> &'static str {
        match self {
            Self::Try => "try",
            Self::Wait => "wait",
            Self::Renew => "renew",
            Self::Leave => "leave",
        }
    }
}

pub(super) struct Request {
    pub(super) action: Action,
    pub(super) ticket: Arc<Ticket>,
    /// Earlier tickets for the same lock, which leave first.
    pub(super) abandoned: Vec<Arc<Ticket>>,
}

impl Request {
    fn steps(&self) -> impl Iterator<Item = (Action, &Ticket)> + Clone {
        let leaving = self.abandoned.iter().map(|old| (Action::Leave, &**old));
        leaving.chain([(self.action, &*self.ticket)])
    }
}

/// What certainly happened. An error in its place means that the request may or may not have run.
pub(super) enum Answer {
    Held { fence: u64 },
    NotHeld,
    Waiting(Place),
    Refused(Error),
}

/// `None` asks for the request to be sent again, since it could not run in its batch.
pub(super) type Reply = Option<Answer>;

#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The fence that the waiter has once it is first.
    pub(super) fence: u64,
    pub(super) ahead: u32,
    pub(super) holder_has_left: Duration,
}

impl Answer {
    pub(super) fn is_held(&self) -> Result<bool> {
        match self {
            Self::Held { .. } => Ok(true),
            Self::NotHeld | Self::Waiting(_) => Ok(false),
            Self::Refused(error) => Err(error.clone()),
        }
    }

    fn read(reply: Value) -> Result<Reply> {
        let refused = |kind, message| Self::Refused(Error::new(kind, message));
        let answer = match reply {
            Value::Int(fence @ 1..) => Self::Held {
                fence: fence.unsigned_abs(),
            },
            Value::Int(0) => Self::NotHeld,
            Value::Int(-1) => refused(ErrorKind::Unavailable, "Redis is out of memory"),
            Value::Int(-2) => refused(
                ErrorKind::UnknownFormat,
                "the lock's key holds something that this release cannot read",
            ),
            Value::Int(-3) => refused(ErrorKind::Full, "too many already wait for this lock"),
            Value::Int(-4) => return Ok(None),
            place => {
                let (fence, ahead, left) =
                    redis::from_redis_value(place).map_err(|_| Error::unexpected_reply())?;
                Self::Waiting(Place {
                    fence,
                    ahead,
                    holder_has_left: Duration::from_millis(left),
                })
            }
        };
        Ok(Some(answer))
    }
}

pub(super) fn busy() -> Error {
    Error::new(
        ErrorKind::Busy,
        "the lock is held by someone else; try again later",
    )
}

#[derive(Clone)]
pub(super) struct LockScript {
    pub(super) redis: Redis,
    pub(super) channel_prefix: String,
}

impl LockScript {
    pub(super) async fn call(
        &self,
        requests: &[Request],
        connection: Option<&mut Dedicated>,
    ) -> Result<Vec<Reply>> {
        let steps: Vec<_> = requests.iter().flat_map(Request::steps).collect();
        let keys: Vec<_> = steps.iter().map(|(_, ticket)| &ticket.key).collect();
        let mut call = self.redis.script(&LOCK, keys).arg(&self.channel_prefix);
        call = call.arg(millis(MAX_PLACE_TTL)).arg(MAX_LINE);
        call = call.arg(u8::from(self.redis.is_cluster()));
        for (action, ticket) in steps {
            call = call.arg(action.as_str()).arg(&ticket.token);
            call = call.arg(millis(ticket.lease));
        }
        let replies: Vec<Value> = match connection {
            Some(connection) => Box::pin(call.run_on(connection, Duration::ZERO)).await?,
            None => call.run_batch().await?,
        };
        let mut replies = replies.into_iter();
        let answer = |request: &Request| {
            let reply = replies.nth(request.abandoned.len());
            Answer::read(reply.ok_or_else(Error::unexpected_reply)?)
        };
        requests.iter().map(answer).collect()
    }
}

impl Batch for LockScript {
    type Request = Request;
    type Reply = Reply;

    const MAX_SIZE: usize = 128;

    async fn run(&self, requests: Vec<Request>) -> Result<Vec<Reply>> {
        let mut call = pin!(self.call(&requests, None));
        let mut has_waited = false;
        let answers = poll_fn(|cx| {
            let poll = call.as_mut().poll(cx);
            has_waited |= poll.is_pending();
            poll
        });
        match answers.await {
            // An open breaker sent nothing, so an outage piles up nothing to undo.
            Err(error) if !has_waited => {
                let refused = requests
                    .iter()
                    .map(|_| Some(Answer::Refused(error.clone())));
                Ok(refused.collect())
            }
            answers => answers,
        }
    }
}
