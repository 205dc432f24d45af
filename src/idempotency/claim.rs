//! A claim on an idempotency key, and the write that ends it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use redis::Value;

use super::batch::Calls;
use super::payload::Payload;
use crate::client::{KeyName, millis};
use crate::error::Result;

/// How long a claim that was given up is kept from taking effect, should it reach Redis late.
const LATE_CLAIM_WINDOW: Duration = Duration::from_secs(60);

/// A request's claim to be the one that runs for its key. Redis may or may not have granted it.
pub(super) struct Claim {
    pub(super) key: KeyName,
    pub(super) owner: String,
    pub(super) payload: Payload,
}

pub(super) enum Ending {
    /// With the encoded response.
    Answered(Bytes),
    /// The handler answered with what cannot be stored.
    Unkept,
    /// The handler may have done any part of its work.
    Interrupted,
    /// The key is free for another run.
    Released,
}

/// The write that ends a claim.
pub(super) struct Settlement {
    pub(super) claim: Arc<Claim>,
    pub(super) ending: Ending,
    pub(super) ttl: Duration,
    /// How long Redis keeps the claim if this write never comes.
    pub(super) claim_lasts: Duration,
}

impl Settlement {
    /// The size of the response, or 0 if there is none.
    pub(super) fn size(&self) -> usize {
        match &self.ending {
            Ending::Answered(response) => response.len(),
            _ => 0,
        }
    }

    /// Repeats will still learn that the request has run.
    pub(super) fn drop_response(&mut self) {
        if let Ending::Answered(_) = self.ending {
            self.ending = Ending::Unkept;
        }
    }

    /// False if the key is another's.
    pub(super) async fn write(&self, endings: &Calls) -> Result<bool> {
        let (word, ttl, response) = match &self.ending {
            Ending::Answered(response) => ("answered", self.ttl, response.clone()),
            Ending::Unkept => ("unkept", self.ttl, Bytes::new()),
            Ending::Interrupted => ("interrupted", self.ttl, Bytes::new()),
            Ending::Released => ("released", LATE_CLAIM_WINDOW, Bytes::new()),
        };
        let (claim, ttl) = (&self.claim, millis(ttl).to_string());
        let texts = [
            &claim.owner,
            &claim.payload.digest,
            &ttl,
            word,
            &claim.payload.parts,
            &claim.payload.hosts,
        ];
        let reply = endings.run(&claim.key, &[], texts, Some(response)).await?;
        Ok(reply == Value::Int(1))
    }
}
