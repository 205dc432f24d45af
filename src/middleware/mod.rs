//! What the layers share: keys, rejections, options, bodies and the response future.

mod body;
mod buffered_body;
mod client_ip;
pub(crate) mod forwarded;
mod future;
pub(crate) mod grpc;
mod guarded_body;
mod holds;
mod key;
mod options;
mod outbound;
mod path;
mod privacy;
mod rejection;
mod request_body;
mod service;
mod stall;
pub(crate) mod stored_response;
mod unhandled;

pub use body::ResponseBody;
pub use buffered_body::{BufferBodyLayer, BufferBodyService};
pub use client_ip::{ClientIp, PeerAddr};
pub use future::ResponseFuture;
pub(crate) use guarded_body::{BodyGuard, release_at_end};
pub(crate) use holds::{Holds, Retain};
pub use key::Key;
pub(crate) use key::{
    Hiding, LayerKeys, Names, StoredKey, await_keys, lookup_failed, pending_keys,
};
pub use options::OnFailure;
pub(crate) use options::{Options, Recipient, layer_options};
pub use outbound::{OutboundLayer, OutboundService};
pub(crate) use path::{original_uri, other_spelling, push_path, route};
pub(crate) use privacy::Privacy;
pub(crate) use rejection::Protocol;
pub use rejection::{Rejection, RejectionKind};
pub use request_body::RequestBody;
pub(crate) use service::{layer_service, take_ready};
pub(crate) use stall::{StallLimit, limit_stalls};
pub(crate) use unhandled::Unhandled;
