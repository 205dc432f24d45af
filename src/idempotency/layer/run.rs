//! The one run of a key: claim it, run the handler, and record how that ended.

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONTENT_TYPE, RETRY_AFTER, SET_COOKIE};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::Instant;

use super::preview::Preview;
use crate::error::{BoxError, Result};
use crate::idempotency::config::Config;
use crate::idempotency::records::ClaimOutcome;
use crate::idempotency::records::claim::{Claim, Ending};
use crate::lease::keep_alive;
use crate::middleware::stored_response::{StoredResponse, is_per_request};
use crate::middleware::{
    PeekedBody, Protocol, Recipient, Rejection, RejectionKind, ResponseBody, Unhandled, grpc,
};

type Answer<B> = Response<ResponseBody<B>>;

const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// Must not be cancelled. `handler` is polled only if the request is to run, and only until
/// `cancellation` gives the reason to stop.
pub(crate) async fn run_once<B, E>(
    config: Arc<Config>,
    recipient: Recipient,
    claim: Claim,
    unhandled: Unhandled,
    preview: Preview,
    handler: impl Future<Output = Result<Answer<B>, E>>,
    cancellation: impl Future<Output = Rejection>,
) -> Result<Answer<B>, E>
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    let (claim, requested_at) = (Arc::new(claim), Instant::now());
    let refuse = |rejection: Rejection| Ok(config.options.reject_later(&recipient, rejection));
    let may_hold_claim = match config.records.claim(&claim).await {
        Ok(outcome) => match admit(&config, outcome) {
            Ok(None) => true,
            Ok(Some(mut replay)) => {
                Unhandled::mark(recipient.unhandled, replay.extensions_mut());
                return Ok(replay);
            }
            Err(rejection) => return refuse(rejection),
        },
        Err(error) => {
            config.count("failed");
            let may_hold_claim = error.may_have_run();
            if let Err(rejection) = config.options.tolerate(error) {
                if may_hold_claim {
                    config.records.withdraw(&claim);
                }
                return refuse(rejection);
            }
            // Settling as usual protects against repeats that come after the outage.
            may_hold_claim
        }
    };

    let mut cancellation = pin!(cancellation);
    if let Some(reason) = cancellation.as_mut().now_or_never() {
        config
            .records
            .settle(&claim, Ending::Released, may_hold_claim)
            .await;
        return refuse(reason);
    }
    config.count("ran");
    let work = AssertUnwindSafe(async {
        let response = handler.await?;
        Ok(capture(&config, response, &unhandled, preview)
            .await
            .ok_or_else(interrupted))
    });
    let mut renewals = pin!(hold_claim(&config, &claim, requested_at));
    let result = tokio::select! {
        biased;
        reason = cancellation.as_mut() => Ok(Ok(Err(reason))),
        never = &mut renewals => match never {},
        result = work.catch_unwind() => result,
    };
    let broken_off = if config.records.reruns_interrupted {
        Ending::Released
    } else {
        Ending::Interrupted
    };
    let (ending, result) = match result {
        Ok(Ok(Ok((ending, response)))) => (ending, Ok(Ok(response))),
        Ok(Ok(Err(reason))) => (
            broken_off,
            Ok(Ok(config.options.overrule(&recipient, reason))),
        ),
        Ok(Err(error)) => (broken_off, Ok(Err(error))),
        Err(panic) => (broken_off, Err(panic)),
    };
    // The work is done, so the client gets its response even if Redis fails now.
    tokio::select! {
        biased;
        () = config.records.settle(&claim, ending, may_hold_claim) => {}
        // A large response may wait for its turn for longer than the lease.
        never = renewals => match never {},
    }
    result.unwrap_or_else(|panic| resume_unwind(panic))
}

/// `None` if the request is to run, and else the response to replay.
fn admit<B>(config: &Config, claimed: ClaimOutcome) -> Result<Option<Answer<B>>, Rejection> {
    let (outcome, rejection) = match claimed {
        ClaimOutcome::Won => return Ok(None),
        ClaimOutcome::Answered(Ok(mut stored)) => {
            config.count("replayed");
            let yes = HeaderValue::from_static("true");
            stored.headers.insert(REPLAYED, yes);
            forbid_retries(&mut stored);
            return Ok(Some(stored.into_response()));
        }
        // The key has been used, so no setting lets the request through.
        ClaimOutcome::Answered(Err(error)) => ("failed", error.into()),
        ClaimOutcome::Running => {
            let detail = "a request with this idempotency key is still running";
            let busy = Rejection::new(RejectionKind::Busy, detail);
            ("running", busy.with_retry_after(Duration::from_secs(1)))
        }
        ClaimOutcome::Mismatch => {
            let detail = "this idempotency key was used with another host, query or body";
            (
                "mismatch",
                Rejection::new(RejectionKind::PayloadMismatch, detail),
            )
        }
        ClaimOutcome::Unkept => {
            let detail = "the request with this idempotency key has run, but its response was too large to keep, or a stream";
            ("unkept", Rejection::new(RejectionKind::Internal, detail))
        }
        ClaimOutcome::Interrupted => ("interrupted", interrupted()),
    };
    config.count(outcome);
    Err(rejection)
}

/// Every further try would get the same answer. On a 202 or a redirect, `Retry-After` is about
/// another URL, and stays.
fn forbid_retries(replay: &mut StoredResponse) {
    if replay.status.as_u16() >= 400 {
        replay.headers.remove(RETRY_AFTER);
    }
    for fields in [Some(&mut replay.headers), replay.trailers.as_mut()]
        .into_iter()
        .flatten()
    {
        if grpc::code(fields).is_some_and(|code| code != 0) {
            // gRPC's clients do not retry after a negative wait.
            fields.insert(grpc::PUSHBACK, HeaderValue::from_static("-1"));
        }
    }
}

fn interrupted() -> Rejection {
    let detail = "the request with this idempotency key was interrupted, and may or may not have taken effect";
    Rejection::new(RejectionKind::Internal, detail)
}

/// Renews even after the lease has lapsed: unless a repeat took the key over, it is still ours.
async fn hold_claim(config: &Config, claim: &Claim, mut since: Instant) -> Infallible {
    loop {
        keep_alive(since, config.records.lease, || config.records.renew(claim)).await;
        since = Instant::now();
    }
}

/// Reads the response, and says what to record. `None` if its body failed.
async fn capture<B>(
    config: &Config,
    response: Answer<B>,
    unhandled: &Unhandled,
    preview: Preview,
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
    let show = preview.begin(&parts, &body.size_hint());
    let (mut body, limit) = (PeekedBody::new(body), config.records.max_response_size);
    let Some(content) = body.peek_showing(limit, show).await.ok()? else {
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
