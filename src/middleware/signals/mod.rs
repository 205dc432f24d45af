//! What the layers around one request tell each other, through its extensions.

pub(super) mod holds;
pub(super) mod privacy;
pub(super) mod unhandled;
