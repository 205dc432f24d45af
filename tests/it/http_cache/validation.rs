//! Conditional requests, ranges, HEAD and stale responses.

use std::time::Duration;

use axum::body::Body;
use http::{Request, Response};
use tower::{ServiceBuilder, ServiceExt};

use super::rig::{Rig, layer, status, texts};
use crate::support::{Backend, eventually};

const MODIFIED: &str = "Thu, 01 Jan 2015 00:00:00 GMT";

/// Stale on arrival, by 10 seconds.
const STALE: &str = "> age: 20 | > cache-control: max-age=10";

#[tokio::test]
async fn a_client_that_has_the_response_gets_304() {
    let rig = Rig::new().await;
    let validators = format!("> etag: \"1\" | > last-modified: {MODIFIED}");
    let miss = rig
        .a
        .ask(&format!("/ | if-none-match: \"1\" | {validators}"))
        .await;
    assert_eq!((miss.status.as_u16(), miss.text()), (304, ""));
    assert_eq!(rig.origin.last_saw("if-none-match"), None);

    for condition in [
        "if-none-match: \"0\", W/\"1\"",
        &format!("if-modified-since: {MODIFIED}"),
    ] {
        let hit = rig.b.ask(&format!("/ | {condition}")).await;
        assert_eq!((hit.status.as_u16(), status(&hit)), (304, "hit".into()));
        assert_eq!(hit.header("etag").unwrap(), "\"1\"");
        assert_eq!(hit.header("content-type"), None);
    }
    assert_eq!(rig.b.text("/ | if-none-match: \"2\"").await, "call 1");
}

#[tokio::test]
async fn a_304_renews_the_stored_response_and_keeps_its_tags() {
    let rig = Rig::new().await;
    let validators = format!("> etag: \"1\" | > last-modified: {MODIFIED}");
    rig.a
        .ask(&format!(
            "/ | {STALE} | {validators} | > x-note: old | x-tag: t"
        ))
        .await;
    let renewal = "x-status: 304 | > cache-control: max-age=600 | > x-note: new";
    let renewed = rig
        .b
        .ask(&format!("/ | if-none-match: \"own\" | {renewal}"))
        .await;
    assert_eq!(rig.origin.last_saw("if-none-match").unwrap(), "\"1\"");
    assert_eq!(rig.origin.last_saw("if-modified-since").unwrap(), MODIFIED);
    assert_eq!(status(&renewed), "fwd=stale; fwd-status=304");
    for reply in [renewed, rig.a.ask("/").await] {
        assert_eq!((reply.status.as_u16(), reply.text()), (200, "call 1"));
        assert_eq!(reply.header("x-note").unwrap(), "new");
    }
    rig.a.cache.invalidate_tag("t").await.unwrap();
    assert_eq!(rig.b.text("/").await, "call 3");
}

#[tokio::test]
async fn a_304_for_another_response_renews_nothing() {
    let rig = Rig::new().await;
    rig.a.ask(&format!("/ | {STALE} | > etag: \"1\"")).await;
    rig.a
        .ask("/ | x-status: 304 | > etag: \"2\" | > cache-control: max-age=600")
        .await;
    assert_eq!(rig.b.text("/").await, "call 3");
}

#[tokio::test]
async fn a_304_cannot_widen_a_variant() {
    let rig = Rig::new().await;
    rig.a
        .ask(&format!(
            "/ | x-lang: de | {STALE} | > etag: \"1\" | > vary: x-lang"
        ))
        .await;
    let renewal = "x-status: 304 | > vary: origin | > cache-control: max-age=600";
    rig.a.ask(&format!("/ | x-lang: de | {renewal}")).await;
    assert_eq!(rig.b.text("/ | x-lang: de").await, "call 1");
    assert_eq!(rig.b.text("/ | x-lang: fr").await, "call 3");
}

#[tokio::test]
async fn head_reads_the_entry_and_never_fills_it() {
    let rig = Rig::new().await;
    rig.a.ask("HEAD /").await;
    assert_eq!(rig.a.text("/").await, "call 2");
    let head = rig.b.ask("HEAD /").await;
    assert_eq!((status(&head), head.text()), ("hit".into(), ""));
    assert_eq!(head.header("content-length").unwrap(), "6");
}

#[tokio::test]
async fn ranges_are_cut_from_a_complete_response() {
    let rig = Rig::new().await;
    let partial = "/ | range: bytes=0-5 | x-status: 206 | > cache-control: max-age=600";
    assert_eq!(rig.a.ask(partial).await.status, 206);
    assert_eq!(rig.a.text("/ | > etag: \"1\"").await, "call 2");
    let cases = [
        ("bytes=1-3", 206, "all", Some("bytes 1-3/6")),
        ("bytes=-1 | if-range: \"1\"", 206, "2", Some("bytes 5-5/6")),
        ("bytes=-1 | if-range: \"0\"", 200, "call 2", None),
        ("bytes=6-", 416, "", Some("bytes */6")),
    ];
    for (range, code, text, content_range) in cases {
        let reply = rig.b.ask(&format!("/ | range: {range}")).await;
        assert_eq!((reply.status.as_u16(), reply.text()), (code, text));
        assert_eq!(reply.header("content-range").as_deref(), content_range);
    }
}

#[tokio::test]
async fn a_stale_response_is_served_while_one_request_refreshes_it() {
    let by_option = Rig::with(|layer| layer.stale_while_revalidate(Duration::from_secs(600))).await;
    let by_header = (
        Rig::new().await,
        "> cache-control: stale-while-revalidate=600",
    );
    for (rig, lines) in [(by_option, ""), by_header] {
        rig.a.ask(&format!("/ | {STALE} | {lines}")).await;
        assert_eq!(texts(rig.crowd(5, "/ | x-hold: 1").await).await, ["call 1"]);
        rig.origin.until_called(2).await;
        assert_eq!(status(&rig.a.ask("/").await), "hit; detail=stale");
        rig.origin.release();
        eventually("it is refreshed", async || {
            rig.b.text("/").await == "call 2"
        })
        .await;
        assert_eq!(rig.origin.calls(), 2);
    }
}

#[tokio::test]
async fn a_stale_response_covers_a_failure_where_allowed() {
    let rig = Rig::with(|layer| layer.stale_if_error(Duration::from_secs(600))).await;
    let cases = [
        ("", 503, 200),
        ("", 404, 404),
        (
            "> cache-control: stale-if-error=5 | > etag: \"1\"",
            503,
            503,
        ),
        ("> cache-control: must-revalidate | > etag: \"1\"", 503, 503),
    ];
    for (index, (lines, failure, expected)) in cases.into_iter().enumerate() {
        rig.a.ask(&format!("/{index} | {STALE} | {lines}")).await;
        for replica in [&rig.a, &rig.b] {
            let reply = replica
                .ask(&format!("/{index} | x-status: {failure}"))
                .await;
            assert_eq!(reply.status, expected, "{lines}");
        }
    }
}

#[tokio::test]
async fn a_stale_response_covers_an_error_of_the_service() {
    let origin = async |request: Request<Body>| {
        if request.headers().contains_key("x-fail") {
            return Err("down");
        }
        let response = Response::builder().header("cache-control", "max-age=0, stale-if-error=600");
        Ok(response.body(Body::from("page")).unwrap())
    };
    let cache = layer(&Backend::shared().connect().await).ignore_headers(["x-fail", "x-work"]);
    let service = ServiceBuilder::new().layer(cache).service_fn(origin);
    let call = |header| {
        let request = Request::get("/").header(header, 1).body(Body::empty());
        service.clone().oneshot(request.unwrap())
    };
    assert_eq!(call("x-fail").await.unwrap_err(), "down");
    let _unread = call("x-work").await.unwrap();
    let covered = call("x-fail").await.unwrap();
    assert_eq!(
        covered.headers()["cache-status"],
        "pages; fwd=stale; detail=stale-if-error"
    );
}
