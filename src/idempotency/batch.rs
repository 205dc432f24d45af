//! Sends claims and endings to Redis in batches.

use bytes::Bytes;
use redis::Value;

use crate::client::{Batch, Batcher, KeyName, Redis, Replies, Script};
use crate::error::Result;

static CLAIM: Script = Script::new(concat!(
    include_str!("../client/clock.lua"),
    include_str!("claim.lua")
));
static SETTLE: Script = Script::new(include_str!("settle.lua"));

/// Calls of one script, which gives a reply for each key.
pub(super) struct Calls(Batcher<Scripted>);

struct Scripted {
    redis: Redis,
    script: &'static Script,
}

struct Request {
    key: KeyName,
    head: Vec<u8>,
    body: Option<Bytes>,
}

impl Calls {
    pub(super) fn claims(redis: &Redis) -> Self {
        Self::of(redis, &CLAIM)
    }

    pub(super) fn endings(redis: &Redis) -> Self {
        Self::of(redis, &SETTLE)
    }

    fn of(redis: &Redis, script: &'static Script) -> Self {
        let redis = redis.clone();
        Self(Batcher::new(Scripted { redis, script }))
    }

    /// The head is `numbers`, followed by each of `texts` after its length in one byte.
    pub(super) async fn run(
        &self,
        key: &KeyName,
        numbers: &[u8],
        texts: [&str; 6],
        body: Option<Bytes>,
    ) -> Result<Value> {
        let mut head = Vec::with_capacity(192);
        head.extend_from_slice(numbers);
        for text in texts {
            head.push(text.len() as u8);
            head.extend_from_slice(text.as_bytes());
        }
        let (group, key) = (self.0.batch().redis.batch_group(key), key.clone());
        self.0.submit(group, Request { key, head, body }).await
    }
}

impl Batch for Scripted {
    type Request = Request;
    type Reply = Value;

    const MAX_SIZE: usize = 128;

    fn size(request: &Request) -> usize {
        request.body.as_ref().map_or(0, Bytes::len)
    }

    async fn run(&self, requests: &mut [Request]) -> Result<Vec<Value>> {
        let keys = requests.iter().map(|request| &request.key);
        let mut call = self.redis.script(self.script, keys);
        for request in requests.iter() {
            call = call.arg(&*request.head).arg(request.body.as_deref());
        }
        let Replies(replies) = call.run_batch_of(requests.len()).await?;
        Ok(replies)
    }
}
