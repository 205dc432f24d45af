//! The one connection to a server that carries all of a handle's subscriptions there.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, PushInfo, PushKind, Value};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::failure;
use super::listener::{Audience, Event, Topic};
use super::node::Node;
use crate::error::{Error, ErrorKind, Result};

const HEARTBEAT: Duration = Duration::from_millis(500);

/// A node's feed, which closes when its last subscription ends.
#[derive(Default)]
pub(super) struct FeedSlot(tokio::sync::Mutex<Weak<Feed>>);

pub(super) struct Feed {
    connection: MultiplexedConnection,
    state: Arc<State>,
    _heartbeat: AbortOnDropHandle<()>,
}

struct State {
    server: Arc<str>,
    timeout: Duration,
    routes: Mutex<HashMap<Topic, Route>>,
    confirmed_at: Mutex<Instant>,
    closed: CancellationToken,
}

#[derive(Clone)]
struct Route {
    audience: Arc<Audience>,
    ended: CancellationToken,
}

impl Feed {
    pub(super) async fn of(node: &Node) -> Result<Arc<Self>> {
        let mut slot = node.feed.0.lock().await;
        if let Some(feed) = slot.upgrade()
            && !feed.state.closed.is_cancelled()
        {
            return Ok(feed);
        }
        let connector = &node.server().connector;
        let state = Arc::new(State {
            server: Arc::clone(&connector.label),
            timeout: connector.connect_timeout(),
            routes: Mutex::default(),
            confirmed_at: Mutex::new(Instant::now()),
            closed: node.retired.child_token(),
        });
        let receiver = Arc::clone(&state);
        let on_push = move |push: PushInfo| {
            receiver.deliver(push);
            Ok::<(), Infallible>(())
        };
        let connection = connector.connect_subscriber(on_push).await?;
        let heartbeat = tokio::spawn(beat(connection.clone(), Arc::clone(&state)));
        let feed = Arc::new(Self {
            connection,
            state,
            _heartbeat: AbortOnDropHandle::new(heartbeat),
        });
        *slot = Arc::downgrade(&feed);
        Ok(feed)
    }

    /// Everything published on the server before this instant has been delivered.
    pub(super) fn confirmed_at(&self) -> Instant {
        *self.state.confirmed_at.lock()
    }

    /// Gives a token that is cancelled when the subscription ends unasked.
    pub(super) async fn subscribe(
        &self,
        topic: &Topic,
        audience: Arc<Audience>,
    ) -> Result<CancellationToken> {
        let ended = self.state.closed.child_token();
        let route = Route {
            audience,
            ended: ended.clone(),
        };
        self.state.routes.lock().insert(topic.clone(), route);
        let (command, name) = match topic {
            Topic::Channel(name) => ("SUBSCRIBE", name),
            Topic::Pattern(name) => ("PSUBSCRIBE", name),
            Topic::Shard(name) => ("SSUBSCRIBE", name),
        };
        let confirmed = self.send(redis::cmd(command).arg(name.as_ref())).await;
        if confirmed.is_err() {
            self.state.routes.lock().remove(topic);
        }
        confirmed.map(|()| ended)
    }

    pub(super) async fn unsubscribe(&self, topic: &Topic) {
        let route = self.state.routes.lock().remove(topic);
        if route.is_none_or(|route| route.ended.is_cancelled()) {
            return;
        }
        // A failure closes the feed, which ends the subscription too.
        let _ = match topic {
            Topic::Channel(name) => {
                self.send(redis::cmd("UNSUBSCRIBE").arg(name.as_ref()))
                    .await
            }
            Topic::Pattern(name) => {
                self.send(redis::cmd("PUNSUBSCRIBE").arg(name.as_ref()))
                    .await
            }
            Topic::Shard(name) => self.unsubscribe_shard(name).await,
        };
    }

    /// The redis crate takes SUNSUBSCRIBE's confirmation for an unasked push, so it must not wait
    /// for one. A refusal would arrive in place of the PONG and shift every later reply, so
    /// anything but a PONG closes the feed.
    async fn unsubscribe_shard(&self, name: &[u8]) -> Result<()> {
        let mut pipeline = redis::pipe();
        pipeline.cmd("SUNSUBSCRIBE").arg(name).cmd("PING");
        let mut connection = self.connection.clone();
        let reply = connection.send_packed_commands(&pipeline, 0, 1);
        match self.state.answer(reply).await?.pop() {
            Some(Value::SimpleString(_)) => {}
            _ => self.state.closed.cancel(),
        }
        Ok(())
    }

    async fn send(&self, command: &Cmd) -> Result<()> {
        let mut connection = self.connection.clone();
        let reply = connection.send_packed_command(command);
        match self.state.answer(reply).await? {
            Value::ServerError(refusal) if refusal.code() == "MOVED" => Err(Error::new(
                ErrorKind::Unavailable,
                "the channel's slot has moved",
            )),
            Value::ServerError(refusal) => Err(failure::refused(refusal)),
            _ => Ok(()),
        }
    }
}

impl State {
    /// Closes the feed unless the server answers.
    async fn answer<T>(&self, reply: impl Future<Output = redis::RedisResult<T>>) -> Result<T> {
        let reply = match tokio::time::timeout(self.timeout, reply).await {
            Ok(reply) => reply.map_err(|cause| failure::disconnected(&self.server, cause)),
            Err(_) => Err(failure::timed_out(&self.server, self.timeout)),
        };
        reply.inspect_err(|_| self.closed.cancel())
    }

    fn deliver(&self, push: PushInfo) {
        let mut fields = push.data.into_iter().map(|field| match field {
            Value::BulkString(bytes) => Bytes::from(bytes),
            _ => Bytes::new(),
        });
        let name = fields.next().unwrap_or_default();
        let (topic, channel) = match push.kind {
            PushKind::Disconnection => return self.closed.cancel(),
            PushKind::Message => (Topic::Channel(name.clone()), name),
            PushKind::SMessage | PushKind::SUnsubscribe => (Topic::Shard(name.clone()), name),
            PushKind::PMessage => (Topic::Pattern(name), fields.next().unwrap_or_default()),
            _ => return,
        };
        let route = self.routes.lock().get(&topic).cloned();
        let Some(route) = route.filter(|route| !route.ended.is_cancelled()) else {
            return;
        };
        if push.kind == PushKind::SUnsubscribe {
            // The channel's slot has moved to another server.
            return route.ended.cancel();
        }
        route.audience.tell(Event::Message {
            channel: &channel,
            payload: &fields.next().unwrap_or_default(),
        });
    }
}

/// A half-open connection looks like a quiet one until it is asked something.
async fn beat(mut connection: MultiplexedConnection, state: Arc<State>) {
    let ping = redis::cmd("PING");
    loop {
        let sent_at = Instant::now();
        let Ok(_) = state.answer(connection.send_packed_command(&ping)).await else {
            return;
        };
        *state.confirmed_at.lock() = sent_at;
        tokio::time::sleep(HEARTBEAT).await;
    }
}
