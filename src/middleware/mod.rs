//! What the layers share.
//!
//! A layer's `shell` takes a request and finds its `key`, from what the `host` and the `protocol`
//! say of it. The pattern then lets it through or gives a `rejection`. Layers around one request
//! leave each other `signals`, and what must last until the response ends goes with its `body`.
//! `prefetch` lets their reads share a round trip.

mod body;
pub(crate) mod host;
mod key;
pub(crate) mod prefetch;
mod protocol;
mod rejection;
mod shell;
mod signals;

pub(crate) use body::buffer::is_compressed;
pub use body::buffer::{BufferBodyLayer, BufferBodyService};
pub(crate) use body::read_ahead::{Feed, Polled, ReadAhead, data_of, length_of};
pub use body::request::RequestBody;
pub(crate) use body::request::{PeekedBody, pass_on};
pub use body::response::ResponseBody;
pub(crate) use body::stall::{StallBudget, StallLimit, limit_stalls};
pub(crate) use body::upload::Upload;
pub(crate) use host::{original_uri, route};
pub use key::{ClientIp, Key, PeerAddr};
pub(crate) use key::{await_keys, pending_keys};
pub use prefetch::{PrefetchLayer, PrefetchService};
pub(crate) use protocol::fields::{cookie_values, number_value};
pub(crate) use protocol::grpc::Protocol;
pub(crate) use protocol::{fields, grpc, stored_response};
pub(crate) use rejection::lookup_failed;
pub use rejection::{Rejection, RejectionKind};
pub use shell::future::ResponseFuture;
pub use shell::options::OnFailure;
pub(crate) use shell::options::{Options, Recipient, layer_options};
pub use shell::outbound::{OutboundLayer, OutboundService};
pub(crate) use shell::{layer_service, take_ready};
pub(crate) use signals::holds::{Holds, Retain};
pub(crate) use signals::privacy::{PartName, Privacy, Readable};
pub(crate) use signals::unhandled::Unhandled;
