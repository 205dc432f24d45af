//! What caches are told about a session: in headers, and by the parts that a request read.

use http::{HeaderMap, HeaderName};

use super::state::State;
use crate::middleware::Privacy;

/// `carrier` is the request header with the session ID. `holds_id` says that the response has one.
pub(crate) fn mark_private(headers: &mut HeaderMap, carrier: HeaderName, holds_id: bool) {
    Privacy::make_private(headers, holds_id);
    Privacy::vary_by(headers, carrier);
}

/// What a request can read. Cached responses hold these names.
#[derive(Clone, Copy)]
pub(crate) enum Part<'a> {
    User,
    PublicId,
    Names,
    Field(&'a str),
}

impl Part<'_> {
    pub(crate) fn name(self) -> String {
        match self {
            Self::User => "user".into(),
            Self::PublicId => "id".into(),
            Self::Names => "names".into(),
            Self::Field(name) => [":", name].concat(),
        }
    }
}

/// Equal for two sessions only if reading the part gives the same. The empty name is no part.
pub(crate) fn value_of(state: &State, part: &str) -> Option<Vec<u8>> {
    // A session that could not be loaded only looks empty.
    state.check_writable().ok()?;
    let marked = |value: Option<&[u8]>| value.map_or(Vec::new(), |value| [b"=", value].concat());
    match part {
        "" => Some(Vec::new()),
        "user" => Some(marked(state.user().map(str::as_bytes))),
        "id" => Some(marked(
            state.stored.as_ref().map(|own| own.public_id.as_bytes()),
        )),
        "names" => serde_json::to_vec(&state.fields.names()).ok(),
        _ => Some(marked(state.fields.get(part.strip_prefix(':')?))),
    }
}
