//! What is recorded of a response.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, SET_COOKIE};
use http::response::Parts;
use http::{HeaderMap, Response};
use http_body::Body;
use http_body_util::BodyExt;

use crate::error::BoxError;
use crate::idempotency::config::Config;
use crate::idempotency::records::claim::Ending;
use crate::middleware::stored_response::{StoredResponse, is_per_request};
use crate::middleware::{PeekedBody, Protocol, Rejection, ResponseBody, Unhandled, grpc};

pub(crate) type Answer<B> = Response<ResponseBody<B>>;

/// Reads the response, and says what to record. `None` if its body failed.
pub(crate) async fn capture<B>(
    config: &Config,
    response: Answer<B>,
    unhandled: &Unhandled,
) -> Option<(Ending, Answer<B>)>
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    let (parts, body) = response.into_parts();
    let is_refused =
        unhandled.is_in(&parts.extensions) && parts.extensions.get::<Rejection>().is_some();
    // The outcome of a gRPC call that has begun to answer is in its trailers.
    let awaits_trailers =
        Protocol::of(&parts.headers).is_grpc() && grpc::code(&parts.headers).is_none();
    if is_refused || (!awaits_trailers && is_released(config, &parts, None)) {
        return Some((Ending::Released, Response::from_parts(parts, body)));
    }
    if is_stream(&parts) {
        return Some((Ending::Unkept, Response::from_parts(parts, body)));
    }
    let mut body = PeekedBody::new(body);
    let Some(content) = body.peek(config.records.max_response_size).await.ok()? else {
        let body = ResponseBody::boxed(body);
        return Some((Ending::Unkept, Response::from_parts(parts, body)));
    };
    let trailers = body.collect().await.ok()?.trailers().cloned();
    if awaits_trailers && is_released(config, &parts, trailers.as_ref()) {
        let body = ResponseBody::full(content, trailers);
        return Some((Ending::Released, Response::from_parts(parts, body)));
    }

    let mut stored = StoredResponse::new(parts.status, &replayable(&parts.headers));
    stored.body = content.clone();
    stored.trailers = trailers.as_ref().map(replayable);
    let mut encoded = Vec::new();
    stored.encode(&mut encoded);
    let response = Response::from_parts(parts, ResponseBody::full(content, trailers));
    Some((Ending::Answered(encoded.into()), response))
}

fn is_released(config: &Config, response: &Parts, trailers: Option<&HeaderMap>) -> bool {
    let frees = |response: &Parts| config.release_if.iter().any(|frees| frees(response));
    !config.release_if.is_empty() && grpc::with_outcome(response, trailers, frees)
}

fn is_stream(response: &Parts) -> bool {
    const EVENTS: &[u8] = b"text/event-stream";
    let content_type = response.headers.get(CONTENT_TYPE);
    let start = content_type.and_then(|value| value.as_bytes().trim_ascii().get(..EVENTS.len()));
    response.status.is_informational() || start.is_some_and(|s| s.eq_ignore_ascii_case(EVENTS))
}

/// A session token in a header is marked as sensitive.
fn replayable(fields: &HeaderMap) -> HeaderMap {
    let kept = fields.iter().filter(|(name, _)| !is_per_request(name));
    let kept = kept.filter(|(name, value)| *name != SET_COOKIE && !value.is_sensitive());
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
