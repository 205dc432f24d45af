//! gRPC's framing and status codes.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, response};

pub(crate) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(crate) const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

/// How a request wants its answer.
#[derive(Clone, Debug, Default)]
pub(crate) enum Protocol {
    #[default]
    Http,
    /// With the request's content type, which may be that of gRPC-Web.
    Grpc(HeaderValue),
}

impl Protocol {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        const GRPC: &[u8] = b"application/grpc";
        let content_type = headers.get(CONTENT_TYPE).filter(|value| {
            let start = value.as_bytes().trim_ascii_start().get(..GRPC.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(GRPC))
        });
        content_type.map_or(Self::Http, |value| Self::Grpc(value.clone()))
    }

    pub(crate) fn is_grpc(&self) -> bool {
        matches!(self, Self::Grpc(_))
    }
}

/// What comes before each message.
#[derive(Clone, Copy)]
pub(crate) struct Prefix {
    /// 0 for a plain message, and 1 for a compressed one.
    pub(crate) flag: u8,
    pub(crate) length: usize,
}

impl Prefix {
    pub(crate) const SIZE: usize = 5;

    /// The prefix at the start of `content`, and what follows it.
    pub(crate) fn split(content: &[u8]) -> Option<(Self, &[u8])> {
        let (&[flag, length @ ..], rest) = content.split_first_chunk::<{ Self::SIZE }>()?;
        let length = u32::from_be_bytes(length) as usize;
        Some((Self { flag, length }, rest))
    }
}

/// `None` unless the content is one whole message that is not compressed.
pub(crate) fn only_message(content: &[u8]) -> Option<&[u8]> {
    let (prefix, message) = Prefix::split(content)?;
    (prefix.flag == 0 && prefix.length == message.len()).then_some(message)
}

/// Follows a stream of messages, however it is cut into pieces.
#[derive(Default)]
pub(crate) struct Messages {
    prefix: Vec<u8>,
    unread: usize,
}

impl Messages {
    /// Says whether a message ends within `data`.
    pub(crate) fn read(&mut self, mut data: &[u8]) -> bool {
        let mut has_ended = false;
        while let [byte, rest @ ..] = data {
            if self.prefix.len() < Prefix::SIZE {
                self.prefix.push(*byte);
                self.unread = Prefix::split(&self.prefix).map_or(0, |(it, _)| it.length);
                data = rest;
            } else {
                let taken = data.len().min(self.unread);
                (self.unread, data) = (self.unread - taken, &data[taken..]);
            }
            if self.prefix.len() == Prefix::SIZE && self.unread == 0 {
                self.prefix.clear();
                has_ended = true;
            }
        }
        has_ended
    }
}

/// The code in trailers, or in the headers of a trailers-only response. 2 is `UNKNOWN`.
pub(crate) fn code(fields: &HeaderMap) -> Option<u16> {
    let text = fields.get(STATUS)?.to_str().unwrap_or_default();
    Some(text.trim().parse().unwrap_or(2))
}

/// Whether a response's status is yet to come. gRPC-Web has its trailers within its data.
pub(crate) fn ends_in_trailers(head: &HeaderMap) -> bool {
    let media_type = head.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let media_type = media_type.and_then(|it| it.split(['+', ';']).next());
    media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/grpc"))
        && code(head).is_none()
}

/// The HTTP status that `google.rpc.Code` gives for each code.
pub(crate) fn http_status(code: u16) -> StatusCode {
    match code {
        0 => StatusCode::OK,
        1 => StatusCode::from_u16(499).unwrap_or(StatusCode::BAD_REQUEST),
        3 | 9 | 11 => StatusCode::BAD_REQUEST,
        4 => StatusCode::GATEWAY_TIMEOUT,
        5 => StatusCode::NOT_FOUND,
        6 | 10 => StatusCode::CONFLICT,
        7 => StatusCode::FORBIDDEN,
        8 => StatusCode::TOO_MANY_REQUESTS,
        12 => StatusCode::NOT_IMPLEMENTED,
        14 => StatusCode::SERVICE_UNAVAILABLE,
        16 => StatusCode::UNAUTHORIZED,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Shows `head` to the application's `hook`. A failed call has the status 200 on the wire, so the
/// hook sees the HTTP equal of its code instead, and finds the code among the headers.
pub(crate) fn with_outcome<T>(
    head: &response::Parts,
    trailers: Option<&HeaderMap>,
    hook: impl FnOnce(&response::Parts) -> T,
) -> T {
    match trailers.and_then(code).or_else(|| code(&head.headers)) {
        None | Some(0) => hook(head),
        Some(code) => {
            let mut failed = head.clone();
            failed.status = http_status(code);
            failed.headers.insert(STATUS, code.into());
            hook(&failed)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_ends_of_messages_are_found_however_the_stream_is_cut(
            lengths in prop::collection::vec(0..300_u32, 1..5),
            piece in 1..40_usize,
        ) {
            let (mut stream, mut ends) = (Vec::new(), Vec::new());
            for length in lengths {
                stream.push(1);
                stream.extend(length.to_be_bytes());
                stream.resize(stream.len() + length as usize, 0);
                ends.push((stream.len() - 1) / piece);
            }
            let mut messages = Messages::default();
            for (index, data) in stream.chunks(piece).enumerate() {
                prop_assert_eq!(messages.read(data), ends.contains(&index));
            }
        }
    }
}
