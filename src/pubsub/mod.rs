#![doc = manual!("pubsub")]

// A `channel` publishes. It and a `pattern` give a `subscription`, which reads from the `fanout`.
// A `topic` adds a history to that, and a `watched` value keeps only the latest.

mod channel;
pub(crate) mod fanout;
mod pattern;
mod subscription;
mod topic;
mod watched;

pub use channel::Channel;
pub use pattern::Pattern;
pub use subscription::{Message, Missed, Subscription};
pub use topic::handle::Topic;
pub use topic::id::MessageId;
pub use topic::subscription::TopicSubscription;
pub use watched::value::WatchedValue;
pub use watched::watcher::Watcher;
