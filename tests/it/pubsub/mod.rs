//! Tests of `pubsub`.
