//! Stored forms of `pubsub`.
