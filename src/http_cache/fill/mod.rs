//! Stores the response to a forwarded request.
//!
//! The request whose `turn` it is makes a `draft` from the response's head. The body reaches its
//! client through a `recording`, and is stored before the client sees its end.

mod draft;
pub(super) mod recording;
pub(super) mod turn;
