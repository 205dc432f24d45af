//! The answers to requests that have been let in.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::{HeaderMap, Response, StatusCode};

use super::address::Visit;
use super::address::action::Action;
use super::address::route::{Route, query_of};
use super::census::Census;
use super::pages::{self, Context};
use super::perform::perform;
use super::view::assets::Asset;
use super::view::html::Frame;
use super::view::page::{Block, Cell, Page, Tone};
use super::view::{html, json, text};
use crate::error::{Error, ErrorKind};
use crate::inspect::Inspector;

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Html,
    Json,
    Text,
}

impl Format {
    /// The first that `Accept` names.
    pub(super) fn wanted_by(headers: &HeaderMap) -> Self {
        let lines = headers.get_all(header::ACCEPT).iter();
        let mut types = lines.flat_map(|line| line.to_str().unwrap_or_default().split([',', ';']));
        let known = types.find_map(|name| match name.trim().to_ascii_lowercase().as_str() {
            "text/html" => Some(Self::Html),
            "application/json" => Some(Self::Json),
            "text/plain" => Some(Self::Text),
            _ => None,
        });
        known.unwrap_or(Self::Html)
    }
}

pub(super) struct Reply(pub(super) Response<Bytes>);

impl Reply {
    fn new(status: StatusCode, content_type: &str, body: impl Into<Bytes>) -> Self {
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        Self(response)
            .with(header::CONTENT_TYPE, content_type)
            .with(header::CACHE_CONTROL, "no-store")
    }

    /// It tells nothing of the dashboard, since the client may not be one to see it.
    pub(super) fn refusal(status: StatusCode, why: &str) -> Self {
        Self::new(status, PLAIN_TEXT, format!("{why}\n"))
    }

    pub(super) fn asset(asset: &Asset) -> Self {
        Self::new(StatusCode::OK, asset.content_type, asset.content)
            .with(header::CACHE_CONTROL, "private, max-age=86400")
    }

    pub(super) fn with(mut self, name: HeaderName, value: &str) -> Self {
        let value = HeaderValue::from_str(value).ok();
        (self.0.headers_mut()).extend(value.map(|value| (name, value)));
        self
    }
}

#[derive(Clone)]
pub(super) struct Site {
    pub(super) inspector: Inspector,
    pub(super) census: Arc<Census>,
    pub(super) has_actions: bool,
}

impl Site {
    pub(super) async fn show(&self, visit: &Visit, format: Format) -> Reply {
        let context = Context {
            inspector: &self.inspector,
            census: &self.census,
            from: visit.from.as_deref(),
            waits_for_scan: format != Format::Html,
        };
        let page = pages::read(&context, &visit.route).await;
        let page = page.unwrap_or_else(|error| {
            let mut page = Page::new(visit.route.section().1);
            page.fail(&error, pages::explain(&error));
            page
        });
        let status = page.failure.as_ref().map_or(StatusCode::OK, status_of);
        let frame = Frame {
            is_first_rows: visit.from.is_none(),
            outcome: visit.outcome.clone(),
            ..self.frame(&visit.route)
        };
        render(status, page, &frame, format)
    }

    pub(super) fn ask(&self, action: Action, format: Format) -> Reply {
        let mut page = Page::new(format!("{}?", action.label()));
        page.notices
            .extend(action.warning().map(|text| (Tone::Warning, text.into())));
        let subject = action.subject().into_iter();
        let subject = subject.map(|(label, text)| (label, Cell::text(text)));
        page.blocks.push(Block::Facts(subject.collect()));
        let route = action.next_page();
        page.blocks.push(Block::Confirmation(action));
        render(StatusCode::OK, page, &self.frame(&route), format)
    }

    pub(super) async fn act(&self, action: Action, format: Format) -> Reply {
        let (route, label) = (action.next_page(), action.label());
        let outcome = perform(&self.inspector, &self.census, &action).await;
        // Keys and users stay out of the log, since they can be secrets or personal data.
        let name = action.subject().first().map(|&(_, name)| name);
        tracing::info!(
            action = label,
            name,
            is_done = outcome.is_ok(),
            "dashboard action"
        );
        match outcome {
            Ok((done, count)) if format == Format::Html => {
                let outcome = query_of(&[("done", done)]);
                let next = format!("{}&{outcome}&count={count}", route.url());
                Reply::new(StatusCode::SEE_OTHER, PLAIN_TEXT, "").with(header::LOCATION, &next)
            }
            Ok((done, count)) => {
                let mut page = Page::new(label);
                page.notice(Tone::Good, done.message(count));
                render(StatusCode::OK, page, &self.frame(&route), format)
            }
            Err(error) => {
                let effect = match error.may_have_run() {
                    true => "It may have taken effect all the same.",
                    false => "Nothing was changed.",
                };
                let mut page = Page::new(format!("{label} failed"));
                page.parents.push(("Go back".to_owned(), route.clone()));
                page.notice(Tone::Bad, format!("{} {effect}", pages::explain(&error)));
                render(status_of(&error), page, &self.frame(&route), format)
            }
        }
    }

    pub(super) fn failure(&self, title: &str, error: &Error, format: Format) -> Reply {
        let mut page = Page::new(title);
        page.notice(Tone::Bad, pages::explain(error));
        render(status_of(error), page, &self.frame(&Route::Redis), format)
    }

    fn frame<'a>(&'a self, route: &'a Route) -> Frame<'a> {
        Frame {
            route,
            prefix: self.inspector.redis.prefix(),
            has_actions: self.has_actions,
            is_first_rows: true,
            outcome: None,
        }
    }
}

fn render(status: StatusCode, mut page: Page, frame: &Frame<'_>, format: Format) -> Reply {
    if !frame.has_actions || format != Format::Html {
        page.make_read_only();
    }
    match format {
        Format::Html => Reply::new(
            status,
            "text/html; charset=utf-8",
            html::render(&page, frame),
        ),
        Format::Json => Reply::new(status, "application/json", json::render(&page)),
        Format::Text => Reply::new(status, PLAIN_TEXT, text::render(&page)),
    }
}

fn status_of(error: &Error) -> StatusCode {
    match error.kind() {
        _ if error.is_outage() => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::InvalidInput | ErrorKind::TooLarge => StatusCode::BAD_REQUEST,
        ErrorKind::Lost => StatusCode::NOT_FOUND,
        ErrorKind::Busy | ErrorKind::Full => StatusCode::CONFLICT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
