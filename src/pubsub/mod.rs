//! The `pubsub` pattern.
