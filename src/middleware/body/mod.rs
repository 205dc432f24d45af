//! Bodies on their way through a layer.
//!
//! A `request` body can be peeked at and passed on whole, which `buffer` does for keys. Every layer
//! answers with a `response` body. One that keeps a lock or a permit until it ends is
//! `read_ahead` of its client. `stall` bounds the wait for a slow client, in both directions, and
//! `upload` notices one whose request breaks off.

pub(super) mod buffer;
pub(super) mod read_ahead;
pub(super) mod request;
pub(super) mod response;
pub(super) mod stall;
#[cfg(any(test, not(feature = "axum08")))]
#[cfg_attr(feature = "axum08", allow(unreachable_pub))]
mod stand_in;
pub(super) mod upload;
