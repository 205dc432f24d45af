//! The one connection to a server that carries all of a handle's subscriptions there.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, PushInfo, PushKind, Value};
use tokio::sync::{Notify, OnceCell};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::heartbeat::Heartbeat;
use super::origin::{Filter, Origin};
use super::topic::{Event, Topic, TopicListeners};
use crate::client::connection::connector::Connector;
use crate::client::connection::deadline::{Timestamp, unless_silent};
use crate::client::failure;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{Home, OwnedTask, timeout};

/// One failure to connect answers every topic that asks within this time.
const FAILURE_MEMORY: Duration = Duration::from_millis(50);

/// A node's feed, which closes when its last subscription ends.
#[derive(Default)]
pub(crate) struct FeedSlot(tokio::sync::Mutex<Latest>);

#[derive(Default)]
struct Latest {
    feed: Weak<Feed>,
    failure: Option<(Instant, Error)>,
}

pub(crate) struct Feed {
    connection: MultiplexedConnection,
    state: Arc<State>,
    hears_notices: OnceCell<()>,
    _heartbeat: OwnedTask<()>,
}

struct State {
    server: Arc<str>,
    timeout: Duration,
    routes: Mutex<HashMap<Topic, Route>>,
    filter: Mutex<Filter>,
    heartbeat: Arc<Heartbeat>,
    last_push: Timestamp,
    closed: CancellationToken,
}

#[derive(Clone)]
struct Route {
    listeners: Arc<TopicListeners>,
    ended: CancellationToken,
}

impl FeedSlot {
    /// The open feed, or a new one. It closes when the node is `retired`.
    pub(crate) async fn get(
        &self,
        connector: &Connector,
        retired: &CancellationToken,
    ) -> Result<Arc<Feed>> {
        let asked_at = Instant::now();
        let mut latest = self.0.lock().await;
        if let Some(feed) = latest.feed.upgrade()
            && !feed.state.closed.is_cancelled()
        {
            return Ok(feed);
        }
        if let Some((failed_at, error)) = &latest.failure
            && asked_at < *failed_at + FAILURE_MEMORY
        {
            return Err(error.clone());
        }
        // Boxed, since many topics may wait here and only one connects.
        let opened = Box::pin(Feed::open(connector, retired)).await.map(Arc::new);
        match &opened {
            Ok(feed) => (latest.feed, latest.failure) = (Arc::downgrade(feed), None),
            Err(error) => latest.failure = Some((Instant::now(), error.clone())),
        }
        opened
    }
}

impl Feed {
    async fn open(connector: &Connector, retired: &CancellationToken) -> Result<Self> {
        let state = Arc::new(State {
            server: Arc::clone(&connector.label),
            timeout: connector.connect_timeout(),
            routes: Mutex::default(),
            filter: Mutex::default(),
            heartbeat: Arc::new(Heartbeat::new()),
            last_push: Timestamp::now(),
            closed: retired.child_token(),
        });
        let receiver = Arc::clone(&state);
        let on_push = move |push: PushInfo| {
            receiver.deliver(push);
            Ok::<(), Infallible>(())
        };
        let connecting = connector.connect_subscriber(on_push);
        let connection = retired.run_until_cancelled(connecting).await;
        let connection = connection.ok_or_else(|| state.was_closed())??;
        let beating = beat(
            connection.clone(),
            Arc::clone(&state),
            connector.home.clone(),
        );
        Ok(Self {
            connection,
            state,
            hears_notices: OnceCell::new(),
            _heartbeat: connector.home.spawn(Box::pin(beating)).owned(),
        })
    }

    pub(crate) fn heartbeat(&self) -> Arc<Heartbeat> {
        Arc::clone(&self.state.heartbeat)
    }

    /// Sends itself a message. A server may confirm subscriptions, and then send their messages in
    /// a form that the redis crate drops.
    pub(crate) async fn check_hearing(&self, channel: Bytes) -> Result<()> {
        let (listeners, heard) = (Arc::<TopicListeners>::default(), Arc::new(Notify::new()));
        let hearer = Arc::clone(&heard);
        listeners.add(Arc::new(move |event| {
            if matches!(event, Event::Message { .. }) {
                hearer.notify_one();
            }
        }));
        let (topic, mut connection) = (Topic::Channel(channel.clone()), self.connection.clone());
        match self.subscribe(&topic, &listeners).await {
            // A user who is allowed only single channels cannot try.
            Err(error) if failure::refusal_code(&error) == Some("NOPERM") => return Ok(()),
            subscribed => subscribed?,
        };
        let mut publish = redis::cmd("PUBLISH");
        let reply = connection.send_packed_command(publish.arg((&channel[..], "")));
        let hears = match self.state.answer(reply).await? {
            // Nor can one who may not publish.
            Value::ServerError(_) => true,
            Value::Int(_) => timeout(self.state.timeout, heard.notified()).await.is_ok(),
            _ => false,
        };
        self.forget(&topic);
        if hears {
            self.unsubscribe(&topic).await;
            return Ok(());
        }
        // Only a server that still answers is to blame.
        let ping = redis::cmd("PING");
        self.state
            .answer(connection.send_packed_command(&ping))
            .await?;
        self.state.closed.cancel();
        Err(Error::config(format!(
            "Redis at {} does not send messages as RESP3 pushes, which subscriptions need",
            self.state.server
        )))
    }

    /// Drops the messages of other databases from now on.
    pub(crate) async fn keep_to(&self, origin: Origin<'_>) -> Result<()> {
        let subscribe = async || {
            let filter = origin.filter();
            let channels = filter.channels.clone();
            *self.state.filter.lock() = filter;
            for channel in channels {
                match self.send(redis::cmd("SUBSCRIBE").arg(&channel[..])).await {
                    // A user who is allowed only single channels still gets those.
                    Err(error) if failure::refusal_code(&error) == Some("NOPERM") => {}
                    subscribed => subscribed?,
                }
            }
            Ok(())
        };
        self.hears_notices.get_or_try_init(subscribe).await.copied()
    }

    /// Gives a token that is cancelled when the subscription ends unasked.
    pub(crate) async fn subscribe(
        &self,
        topic: &Topic,
        listeners: &Arc<TopicListeners>,
    ) -> Result<CancellationToken> {
        let ended = self.state.closed.child_token();
        let route = Route {
            listeners: Arc::clone(listeners),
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
            self.forget(topic);
        }
        confirmed.map(|()| ended)
    }

    /// Stops delivering `topic`, and cancels its token.
    pub(crate) fn forget(&self, topic: &Topic) {
        let route = self.state.routes.lock().remove(topic);
        if let Some(route) = route {
            route.ended.cancel();
        }
    }

    pub(crate) async fn unsubscribe(&self, topic: &Topic) {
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
            Value::Push { .. } => Ok(()),
            _ => {
                self.state.closed.cancel();
                Err(self.state.was_closed())
            }
        }
    }
}

impl State {
    fn was_closed(&self) -> Error {
        let message = format!(
            "the subscriber's connection to Redis at {} was closed",
            self.server
        );
        Error::new(ErrorKind::Unavailable, message)
    }

    /// After a failover, nobody should wait for the old master to time out.
    async fn unless_closed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.closed.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| Err(self.was_closed()))
    }

    /// Closes the feed unless the server answers.
    async fn answer<T>(&self, reply: impl Future<Output = redis::RedisResult<T>>) -> Result<T> {
        let mut reply = pin!(reply);
        let reply = self.unless_closed(async {
            match unless_silent(self.timeout, || Some(self.last_push.get()), reply.as_mut()).await {
                Some(reply) => reply.map_err(|cause| failure::disconnected(&self.server, cause)),
                None => Err(failure::timed_out(&self.server, self.timeout)),
            }
        });
        reply.await.inspect_err(|_| self.closed.cancel())
    }

    fn deliver(&self, push: PushInfo) {
        self.last_push.set_to_now();
        let mut fields = push.data.into_iter().map(|field| match field {
            Value::BulkString(bytes) => Bytes::from(bytes),
            _ => Bytes::new(),
        });
        let name = fields.next().unwrap_or_default();
        let topic = match push.kind {
            PushKind::Disconnection => return self.closed.cancel(),
            PushKind::Message | PushKind::Subscribe => Topic::Channel(name.clone()),
            PushKind::PMessage | PushKind::PSubscribe => Topic::Pattern(name.clone()),
            PushKind::SMessage | PushKind::SSubscribe | PushKind::SUnsubscribe => {
                Topic::Shard(name.clone())
            }
            _ => return,
        };
        let message = match push.kind {
            PushKind::Message | PushKind::SMessage => fields.next().map(|payload| (name, payload)),
            PushKind::PMessage => fields.next().zip(fields.next()),
            _ => None,
        };
        if let Some((channel, payload)) = &message
            && !self.filter.lock().passes(channel, payload)
        {
            return;
        }
        let Some(Route { listeners, ended }) = self.routes.lock().get(&topic).cloned() else {
            return;
        };
        match &message {
            Some((channel, payload)) => listeners.hear(Event::Message { channel, payload }, &ended),
            // The channel's slot has moved to another server.
            None if push.kind == PushKind::SUnsubscribe => ended.cancel(),
            // Told from here, so that it comes before the first message.
            None => listeners.hear(Event::Subscribed, &ended),
        }
    }
}

/// Closes the feed when it has gone silent, or when a move has left it behind.
fn beat(
    connection: MultiplexedConnection,
    state: Arc<State>,
    home: Home,
) -> impl Future<Output = ()> {
    let had_moved = home.has_moved();
    async move {
        let ping = || async {
            let (mut connection, ping) = (connection.clone(), redis::cmd("PING"));
            (state.answer(connection.send_packed_command(&ping)).await).is_ok()
        };
        home.unless_moved(had_moved, pin!(state.heartbeat.beat(ping)))
            .await;
        state.closed.cancel();
    }
}
