//! A lock as Redis granted it, on one server or on a majority.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::claim::Claim;
use super::redlock;
use super::replication::Replication;
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Grant {
    pub(super) fence: u64,
    pub(super) term: Term,
    pub(super) claims: Claims,
}

/// Redis keeps the lock for at least `length` after the request for it was sent.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub(super) requested_at: Instant,
    pub(super) length: Duration,
}

impl Term {
    pub(super) fn starting_now(length: Duration) -> Self {
        Self {
            requested_at: Instant::now(),
            length,
        }
    }

    /// Short of the end by the margin that `keep_alive` leaves for drift.
    pub(super) fn trusted_until(self) -> Instant {
        self.requested_at + (self.length - self.length / 10)
    }
}

pub(super) enum Claims {
    Single(Claim),
    Replicated(Claim, Arc<Replication>),
    Majority(Vec<Claim>),
}

impl Claims {
    /// Says whether the lock is still held.
    pub(super) fn renew(&self) -> BoxFuture<'static, Result<bool>> {
        match self {
            Self::Single(claim) => Box::pin(claim.renew()),
            Self::Replicated(claim, replication) => Box::pin(replication.renew(claim)),
            Self::Majority(claims) => Box::pin(redlock::renew(claims)),
        }
    }

    /// Says whether the lock was held until now.
    pub(super) async fn leave(self) -> Result<bool> {
        match self {
            Self::Single(claim) | Self::Replicated(claim, _) => claim.leave().await,
            Self::Majority(claims) => Box::pin(redlock::leave(claims)).await,
        }
    }
}

pub(super) fn too_late() -> Error {
    Error::new(
        ErrorKind::TimedOut,
        "the lock's lease ran out before Redis confirmed it; try again, or set a longer `lease`",
    )
}
