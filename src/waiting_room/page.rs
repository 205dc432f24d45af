//! What a visitor who must wait is told.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, REFRESH};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response};
use http_body_util::Full;

use super::Place;
use crate::middleware::{Rejection, RejectionKind};

const POSITION: HeaderName = HeaderName::from_static("waiting-room-position");
const WAIT: HeaderName = HeaderName::from_static("waiting-room-wait");

/// How often a browser asks while Redis fails or the line is full.
const REFRESH_WHEN_UNAVAILABLE: u64 = 5;

type Headers = Vec<(HeaderName, HeaderValue)>;

impl Rejection {
    /// The visitor's place, if a [`WaitingRoomLayer`](crate::WaitingRoomLayer) has it wait.
    pub fn place(&self) -> Option<Place> {
        self.reason().copied()
    }
}

/// `headers` go with any response, also one of the application's own.
pub(super) fn refusal(
    place: Result<Place, Rejection>,
    mut headers: Headers,
    request: &Parts,
) -> Rejection {
    let (rejection, refresh) = match place {
        Ok(place) => {
            headers.push((POSITION, place.position().into()));
            headers.extend(place.estimated_wait().map(|it| (WAIT, seconds(it).into())));
            let detail = format!("you are number {} in line", place.position());
            let rejection = Rejection::new(RejectionKind::RateLimited, detail).with_reason(place);
            (
                rejection.with_retry_after(place.retry_after()),
                place.retry_after().as_secs(),
            )
        }
        Err(rejection) if rejection.kind() == RejectionKind::Unavailable => {
            (rejection, REFRESH_WHEN_UNAVAILABLE)
        }
        Err(rejection) => return rejection,
    };
    // A refresh is a `GET`, which would lose the form and may not be a route at all.
    if wants_page(request) && request.method.is_safe() {
        headers.push((REFRESH, refresh.into()));
    }
    rejection.with_headers(headers)
}

/// The response that `on_reject_with` replaces. gRPC never gets it.
pub(super) fn render(rejection: &Rejection, request: &Parts) -> Response<Full<Bytes>> {
    let (mut response, place) = (rejection.to_response(), rejection.place());
    if rejection.is_grpc() {
        return response.map(Full::new);
    }
    if wants_page(request) && (place.is_some() || rejection.kind() == RejectionKind::Unavailable) {
        let html = HeaderValue::from_static("text/html; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, html);
        *response.body_mut() = page(place, &request.method).into();
    } else if let Some(place) = place {
        let problem = serde_json::json!({
            "title": rejection.status().canonical_reason(),
            "status": rejection.status().as_u16(),
            "detail": rejection.detail(),
            "position": place.position(),
            "estimated_wait": place.estimated_wait().map(seconds),
        });
        *response.body_mut() = problem.to_string().into();
    }
    response.map(Full::new)
}

/// Whether the client names HTML, before any JSON. Browsers do when they navigate.
fn wants_page(request: &Parts) -> bool {
    let lines = request.headers.get_all(ACCEPT).into_iter();
    let lines = lines.filter_map(|line| line.to_str().ok());
    let mut kinds = lines.flat_map(|line| line.split(',')).filter_map(|range| {
        let kind = range.split(';').next()?.trim().to_ascii_lowercase();
        (kind == "text/html" || kind.ends_with("json")).then_some(kind)
    });
    kinds.next().is_some_and(|kind| kind == "text/html")
}

fn page(place: Option<Place>, method: &Method) -> String {
    let heading = match place {
        Some(place) => format!("You are number {} in line", place.position()),
        None => "Please wait".to_owned(),
    };
    let minutes = place.map(|it| it.estimated_wait().map(|wait| seconds(wait).div_ceil(60)));
    let text = match minutes {
        None => "We are very busy at the moment.".to_owned(),
        Some(None) => "Nobody is being let in at the moment.".to_owned(),
        Some(Some(0 | 1)) => "Your turn should come within a minute.".to_owned(),
        Some(Some(minutes @ ..120)) => format!("Your turn should come in about {minutes} minutes."),
        Some(Some(minutes)) => format!("Your turn should come in about {} hours.", minutes / 60),
    };
    let advice = match method.is_safe() {
        true => "Keep this page open. It refreshes itself, and needs cookies to keep your place.",
        false => {
            "Your form has not gone through yet. Reload this page often to keep your place and send it again."
        }
    };
    let page = include_str!("page.html").replace("{heading}", &heading);
    page.replace("{text}", &text).replace("{advice}", advice)
}

fn seconds(wait: Duration) -> u64 {
    wait.as_secs()
        .saturating_add((wait.subsec_nanos() > 0).into())
}
