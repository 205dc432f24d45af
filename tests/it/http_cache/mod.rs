//! The HTTP cache, through its layers and over real sockets.

mod bodies;
mod flights;
mod foreign;
mod freshness;
mod grpc;
mod invalidation;
mod keys;
mod late_invalidation;
#[cfg(feature = "session")]
mod logins;
mod options;
mod outage;
mod privacy;
pub(crate) mod rig;
mod routing;
mod searches;
mod slow_clients;
mod spellings;
mod stored;
mod validation;
mod visitors;
