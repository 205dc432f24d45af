//! A topic's messages in Redis. `history.lua` describes how they are stored.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::id::MessageId;
use crate::client::{Coalescer, KeyName, Keyspace, Redis, Script, millis};
use crate::error::{Error, ErrorKind, Result};

static PUBLISH: Script = Script::new(lua!("pubsub/lua/topic_publish.lua"));
static LIST: Script = Script::new(lua!("pubsub/lua/topic_list.lua"));
static LIST_BACK: Script = Script::new(lua!("pubsub/lua/topic_list_back.lua"));

/// Redis frees an expired history in one step, which must stay short.
const MAX_HISTORY: usize = 50_000;

/// A page has at most this many messages and bytes, or one larger message.
const PAGE_MESSAGES: usize = 256;
const PAGE_BYTES: usize = 128 * 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    pub(super) history: usize,
    pub(super) max_history_size: usize,
    pub(crate) max_message_size: usize,
    pub(super) ttl: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            history: 1000,
            max_history_size: 16 << 20,
            max_message_size: 1 << 20,
            ttl: Duration::from_secs(24 * 3600),
        }
    }
}

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        let mistake = if !(1..=MAX_HISTORY).contains(&self.history) {
            "`history` must be 1 to 50,000 messages"
        } else if self.max_history_size == 0 || self.max_message_size == 0 {
            "`max_history_size` and `max_message_size` must be above 0"
        } else if self.ttl.is_zero() {
            "`ttl` must not be zero"
        } else {
            return Ok(());
        };
        Err(Error::config(format!("Topic: {mistake}")))
    }
}

/// The histories of a topic and its children.
#[derive(Clone)]
pub(super) struct Histories {
    pub(super) redis: Redis,
    pub(super) config: Config,
    keyspace: Keyspace,
    /// After an outage, all subscribers of a topic ask for the same page.
    reads: Arc<Coalescer<Page>>,
}

/// Messages with none missing between them.
#[derive(Clone)]
pub(super) struct Page {
    /// The ID before them. If it is not the one that the reader asked for, something is missing.
    pub(super) previous: MessageId,
    pub(super) messages: VecDeque<(MessageId, Bytes)>,
    pub(super) is_last: bool,
}

/// A message as it is pushed to subscribers.
pub(super) struct Announcement {
    /// Zero for the first message of a history.
    pub(super) previous: MessageId,
    pub(super) id: MessageId,
    pub(super) payload: Bytes,
}

impl Announcement {
    pub(super) const HEAD_SIZE: usize = 2 * MessageId::DIGITS;

    pub(super) fn is_first(&self) -> bool {
        self.previous == MessageId::ZERO
    }

    pub(super) fn parse(bytes: &Bytes) -> Option<Self> {
        let (previous, id) = bytes.get(..Self::HEAD_SIZE)?.split_at(MessageId::DIGITS);
        Some(Self {
            previous: MessageId::parse(previous)?,
            id: MessageId::parse(id)?,
            payload: bytes.slice(Self::HEAD_SIZE..),
        })
    }
}

impl Histories {
    pub(super) fn new(redis: &Redis, name: &str) -> Self {
        Self {
            redis: redis.clone(),
            config: Config::default(),
            keyspace: Keyspace::new(redis, "topic1", name),
            reads: Arc::default(),
        }
    }

    pub(super) fn key(&self, name: &str) -> KeyName {
        self.keyspace.key(name)
    }

    pub(super) async fn append(&self, name: &str, payload: &[u8]) -> Result<MessageId> {
        let (config, key) = (&self.config, self.key(name));
        let call = self.redis.script(&PUBLISH, [&key]).arg(millis(config.ttl));
        let call = call.arg((config.history, config.max_history_size));
        let origin = self.redis.origin().await?;
        let id: Option<u64> = call.arg(payload).arg(origin).run().await?;
        id.map(MessageId).ok_or_else(unknown_format)
    }

    /// The oldest messages with a higher ID than `after`.
    pub(super) async fn read(&self, name: &str, after: MessageId) -> Result<Page> {
        let (redis, key) = (self.redis.clone(), self.key(name));
        let subject = key.child(after.to_string());
        let read = read_page(redis, key, self.config.ttl, after);
        self.reads.run(&subject, Box::pin(read)).await
    }

    /// Up to `count` of the newest messages with a lower ID than `before`, newest first. It is empty
    /// only if there are none.
    pub(super) async fn read_back(
        &self,
        name: &str,
        before: MessageId,
        count: usize,
    ) -> Result<Vec<(MessageId, Vec<u8>)>> {
        let key = self.key(name);
        let call = self.redis.script(&LIST_BACK, [&key]).arg("");
        let call = call.arg((
            before.0.saturating_sub(1),
            count.min(PAGE_MESSAGES),
            PAGE_BYTES,
        ));
        let listed: Option<(Vec<u64>, usize)> = call.run().await?;
        let (ids, size) = listed.ok_or_else(unknown_format)?;
        let payloads = fetch(&self.redis, &key, &ids, size).await?;
        // One that has left the history since it was listed has taken all older ones along.
        let messages = ids.into_iter().zip(payloads);
        Ok(Vec::from_iter(
            messages.map_while(|(id, it)| Some((MessageId(id), it?))),
        ))
    }
}

async fn read_page(redis: Redis, key: KeyName, ttl: Duration, after: MessageId) -> Result<Page> {
    let call = redis.script(&LIST, [&key]).arg(millis(ttl));
    let call = call.arg((after.0, PAGE_MESSAGES, PAGE_BYTES));
    let listed: Option<(u64, Vec<u64>, usize, bool)> = call.run().await?;
    let (previous, ids, size, is_last) = listed.ok_or_else(unknown_format)?;
    let mut page = Page {
        previous: MessageId(previous),
        messages: VecDeque::with_capacity(ids.len()),
        is_last,
    };
    let payloads = fetch(&redis, &key, &ids, size).await?;
    for (id, payload) in ids.into_iter().map(MessageId).zip(payloads) {
        match payload {
            Some(payload) => page.messages.push_back((id, payload.into())),
            // It has left the history since it was listed.
            None => {
                page.messages.clear();
                page.previous = id;
            }
        }
    }
    Ok(page)
}

async fn fetch(
    redis: &Redis,
    key: &KeyName,
    ids: &[u64],
    size: usize,
) -> Result<Vec<Option<Vec<u8>>>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let fields = Vec::from_iter(ids.iter().map(|id| format!("m{id}")));
    redis
        .command("HMGET", key)
        .arg(fields)
        .expecting(size)
        .run()
        .await
}

fn unknown_format() -> Error {
    let message = "the topic is stored in a format that this release does not know";
    Error::new(ErrorKind::UnknownFormat, message)
}
