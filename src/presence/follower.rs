//! Who comes and goes in one room.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use tokio::sync::Notify;

use super::handle::Member;
use super::rooms::split_text;
use super::roster::Roster;
use crate::client::{KeyName, Topic};
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::pubsub::Missed;
use crate::pubsub::fanout::hub::{Hubs, Reader};
use crate::runtime::{OwnedTask, sleep};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// What has happened in a room.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change<T> {
    /// Somebody has come who was not there.
    Joined(Member<T>),
    /// A member has joined once more, with other data.
    Updated(Member<T>),
    /// The last [`Membership`](super::Membership) of the member with this ID has ended, or its
    /// instance has died.
    Left(String),
}

/// The changes of one room, in order. It never ends; dropping it unsubscribes.
///
/// After a [`Missed`], read the members again. It carries on.
#[must_use = "dropping a follower ends it"]
pub struct Follower<T> {
    reader: Reader,
    /// The rest of a message, which has all changes of one call.
    unread: Bytes,
    codec: Arc<dyn Codec<T>>,
    name: Arc<str>,
    _sweeper: Arc<Sweeper>,
}

/// A dead instance says nothing, so somebody has to look when its lease ends. The followers of one
/// room on one handle share this.
struct Sweeper {
    _task: OwnedTask<()>,
}

impl<T: 'static> Follower<T> {
    pub(super) async fn start(
        roster: &Arc<Roster>,
        hubs: &Arc<Hubs>,
        room: KeyName,
        codec: &Arc<dyn Codec<T>>,
    ) -> Result<Self> {
        let (redis, name) = (roster.rooms.redis(), Arc::clone(&roster.rooms.name));
        let channel = Topic::Shard(Bytes::copy_from_slice(room.as_ref()));
        let label = Arc::clone(&name);
        let reader = Reader::join(hubs.open(redis, &channel, move |_| Arc::clone(&label))).await?;
        let sweeper = redis.commons().get(&room, || {
            let sweeping = keep_sweeping(Arc::clone(roster), room.clone(), channel);
            Sweeper {
                _task: redis.spawn_untracked(sweeping).owned(),
            }
        });
        Ok(Self {
            reader,
            unread: Bytes::new(),
            codec: Arc::clone(codec),
            name,
            _sweeper: sweeper,
        })
    }

    /// Waits for the next change, or for word of missed ones. Cancelling it loses nothing.
    pub async fn recv(&mut self) -> Result<Change<T>, Missed> {
        std::future::poll_fn(|cx| self.poll_recv(cx)).await
    }

    fn poll_recv(&mut self, cx: &Context<'_>) -> Poll<Result<Change<T>, Missed>> {
        let change = ready!(self.poll_change(cx));
        Poll::Ready(change.inspect_err(|missed| missed.count(&self.name)))
    }

    fn poll_change(&mut self, cx: &Context<'_>) -> Poll<Result<Change<T>, Missed>> {
        if self.unread.is_empty() {
            let received = ready!(self.reader.poll(cx))?;
            self.unread = received.payload.map_err(Missed::Undecodable)?;
        }
        let unread = std::mem::take(&mut self.unread);
        let malformed = || Missed::Undecodable(Error::unexpected_reply());
        let (change, rest) = self.parse(&unread).ok_or_else(malformed)?;
        self.unread = unread.slice_ref(rest);
        Poll::Ready(Ok(change))
    }

    fn parse<'a>(&self, bytes: &'a [u8]) -> Option<(Change<T>, &'a [u8])> {
        let (letter, rest) = bytes.split_first()?;
        let (id, rest) = split_text(rest)?;
        let (length, rest) = split_text(rest)?;
        let (data, rest) = rest.split_at_checked(length.parse().ok()?)?;
        let member = || Member::decode(id.to_owned(), data, &*self.codec);
        let change = match letter {
            b'j' => Change::Joined(member()),
            b'u' => Change::Updated(member()),
            b'l' => Change::Left(id.to_owned()),
            _ => return None,
        };
        Some((change, rest))
    }
}

async fn keep_sweeping(roster: Arc<Roster>, room: KeyName, channel: Topic) {
    let (rooms, heard) = (&roster.rooms, Arc::new(Notify::new()));
    let notify = Arc::clone(&heard);
    let _listener = (rooms.redis()).listen_for_data(channel, move |_| notify.notify_one());
    loop {
        match rooms.sweep(&room).await {
            Ok(Some(wait)) => sleep(wait.min(rooms.config().lease)).await,
            Ok(None) => heard.notified().await,
            Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
        }
    }
}

impl<T: 'static> Stream for Follower<T> {
    type Item = Result<Change<T>, Missed>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_recv(cx).map(Some)
    }
}

debug_fields!(Follower<T>, |it| name: it.name);
