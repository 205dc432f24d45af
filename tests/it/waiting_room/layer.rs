//! Cookies, keys, and what those who wait are told.

use axum::Router;
use axum::response::IntoResponse;
use axum::routing::{any, get};
use redis_layers::waiting_room::Admission;
use redis_layers::{Key, OnFailure, WaitingRoomLayer};
use tonic::Code;

use super::*;
use crate::support::grpc::{GREET, greeter, serve};
use crate::support::{Reply, Site, join_all};

const BROWSER: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";

async fn site(layer: &WaitingRoomLayer) -> Site {
    let buy = async |admission: Admission| admission.leave().await.unwrap().to_string();
    let page = async || ([("cache-control", "public, max-age=60")], "inside");
    let routes = Router::new().route("/", any(page)).route("/buy", get(buy));
    // Twice, which must be the same as once.
    Site::axum(routes.layer(layer.clone()).layer(layer.clone())).await
}

async fn ask(site: &Site, cookie: &str) -> Reply {
    site.get("/").header("cookie", cookie).send().await
}

fn place(reply: &Reply) -> u64 {
    match reply.status.as_u16() {
        200 => 0,
        _ => reply.json()["position"].as_u64().unwrap(),
    }
}

#[tokio::test]
async fn visitors_are_known_by_a_cookie_and_told_their_place() {
    let backend = Backend::shared();
    let layer = WaitingRoomLayer::new(&backend.connect().await, "sale", 1);
    let (one, other) = (
        site(&layer).await,
        site(&WaitingRoomLayer::from_room(room(&backend, 1).await)).await,
    );
    let first = one.get("/").send().await;
    assert_eq!(first.text(), "inside");
    assert!(
        first
            .header("cache-control")
            .unwrap()
            .starts_with("private, no-store")
    );
    let line = first.header("set-cookie").unwrap();
    assert!(
        line.starts_with("__Host-waiting-sale=")
            && line.ends_with("HttpOnly; SameSite=Lax; Secure")
    );
    let inside = first.cookie().unwrap();
    let again = ask(&other, &format!("a=b; {inside}")).await;
    assert_eq!((place(&again), again.cookie()), (0, None));

    let json = other
        .get("/")
        .header("accept", "application/json, text/html")
        .send()
        .await;
    assert_eq!((json.status.as_u16(), place(&json)), (429, 1));
    assert!(json.json()["estimated_wait"].as_u64().unwrap() > 0);
    assert_eq!(
        (json.header("retry-after").unwrap(), json.header("refresh")),
        ("1".to_owned(), None)
    );
    let page = one.get("/").header("accept", BROWSER).send().await;
    assert!(page.text().contains("<h1>You are number 2 in line</h1>"));
    assert_eq!(page.header("refresh").unwrap(), "1");
    assert_eq!(page.header("cache-control").unwrap(), "no-store");

    let (second, third) = (json.cookie().unwrap(), page.cookie().unwrap());
    assert_eq!(
        one.get("/buy")
            .header("cookie", &inside)
            .send()
            .await
            .text(),
        "true"
    );
    assert_eq!(place(&ask(&one, &third).await), 1);
    assert_eq!(place(&ask(&one, &inside).await), 2);
    let headers = http::HeaderMap::from_iter([(http::header::COOKIE, second.parse().unwrap())]);
    assert!(layer.leave(&headers).await.unwrap());
    assert_eq!(place(&ask(&other, &third).await), 0);

    let returning = one
        .post("/")
        .header("sec-fetch-site", "cross-site")
        .send()
        .await;
    assert_eq!(returning.cookie(), None);
}

#[tokio::test]
async fn clients_that_keep_no_cookie_hold_up_nobody_for_long() {
    let (backend, clock) = Backend::with_clock();
    let room = room(&backend, 2).await.max_waiting(40);
    let site = site(&WaitingRoomLayer::from_room(room.clone())).await;
    let flood = async || join_all((0..50).map(|_| site.get("/").send())).await;
    flood().await;
    let occupancy = room.occupancy().await.unwrap();
    assert_eq!((occupancy.inside(), occupancy.waiting()), (2, 20));

    let cookie = site.get("/").send().await.cookie().unwrap();
    for _ in 0..2 {
        assert!(place(&ask(&site, &cookie).await) <= 21);
    }
    pass(&room, &clock, 1..=11).await;
    flood().await;
    assert_eq!(place(&ask(&site, &cookie).await), 1);
    pass(&room, &clock, 12..=31).await;
    flood().await;
    assert_eq!(place(&ask(&site, &cookie).await), 0);
}

#[tokio::test]
async fn a_key_names_the_same_visitor_as_the_plain_room_and_the_answer_can_be_replaced() {
    let room = room(&Backend::shared(), 1).await;
    let layer = WaitingRoomLayer::from_room(room.clone()).key(Key::header("x-api-key"));
    let layer = layer.secure_cookie(false).on_reject_with(|rejection, _| {
        (
            http::StatusCode::ACCEPTED,
            format!("{:?}", rejection.place().map(|it| it.position())),
        )
            .into_response()
    });
    let keyed = site(&layer).await;
    assert_eq!(position(&room, "a-long-secret-key").await, 0);
    let inside = keyed
        .get("/")
        .header("x-api-key", "a-long-secret-key")
        .send()
        .await;
    assert_eq!((inside.text(), inside.cookie()), ("inside", None));
    let anonymous = keyed.get("/").send().await;
    assert_eq!(
        (anonymous.status.as_u16(), anonymous.text()),
        (202, "Some(1)")
    );
    assert!(anonymous.cookie().unwrap().starts_with("waiting-sale="));

    let strict =
        WaitingRoomLayer::from_room(room).key(Key::header("x-api-key").or_unauthorized("Key"));
    assert_eq!(site(&strict).await.get("/").send().await.status, 401);
}

#[tokio::test]
async fn a_grpc_client_gets_its_place_in_the_status() {
    let layer =
        WaitingRoomLayer::from_room(room(&Backend::shared(), 1).await).key(Key::header("user"));
    let echo = greeter(async |request| Ok(tonic::Response::new(request.into_inner())));
    let (site, _) = serve(layer, echo).await;
    let call = async |user| site.post(GREET).header("user", user).grpc(b"").send().await;
    assert_eq!(call("ann").await.grpc_status(), Some(0));
    let waiting = call("bob").await;
    assert_eq!(waiting.grpc_status(), Some(Code::ResourceExhausted as u32));
    assert_eq!(waiting.header("waiting-room-position").unwrap(), "1");
    assert_eq!(waiting.header("grpc-retry-pushback-ms").unwrap(), "1000");
}

#[tokio::test]
async fn a_browser_keeps_asking_through_an_outage_and_a_full_line_lets_nobody_in() {
    let backend = Backend::private().patient();
    let layer = WaitingRoomLayer::from_room(room(&backend, 0).await.max_waiting(1));
    let (refusing, allowing) = (
        site(&layer).await,
        site(&layer.on_failure(OnFailure::Allow)).await,
    );
    assert_eq!(
        refusing.get("/").send().await.json()["estimated_wait"],
        serde_json::Value::Null
    );
    assert_eq!(allowing.get("/").send().await.status, 503);

    backend.server().kill();
    let page = refusing.get("/").header("accept", BROWSER).send().await;
    assert_eq!(
        (page.status.as_u16(), page.header("refresh").unwrap()),
        (503, "5".to_owned())
    );
    assert!(page.text().contains("Please wait"));
    assert_eq!(allowing.get("/").send().await.text(), "inside");
}

#[tokio::test]
async fn a_browser_that_enters_at_once_has_its_whole_stay() {
    let (backend, clock) = Backend::with_clock();
    let room = room(&backend, 5).await;
    let site = site(&WaitingRoomLayer::from_room(room.clone())).await;
    let mut cookies = Vec::new();
    for (from, what) in [
        ("none", "document"),
        ("cross-site", "document"),
        ("cross-site", "image"),
        ("same-site", "empty"),
        ("same-origin", "manifest"),
    ] {
        let call = site.get("/").header("sec-fetch-site", from);
        cookies.extend(call.header("sec-fetch-dest", what).send().await.cookie());
    }
    pass(&room, &clock, 1..=40).await;
    assert_eq!(positions(&room, "abcd").await, [0, 0, 0, 1]);
    for cookie in &cookies[..2] {
        assert_eq!(place(&ask(&site, cookie).await), 0);
    }
}

#[tokio::test]
async fn a_form_that_has_to_wait_is_not_lost_to_a_refresh() {
    let site = site(&WaitingRoomLayer::from_room(
        room(&Backend::shared(), 0).await,
    ))
    .await;
    let page = site.post("/").header("accept", BROWSER).send().await;
    assert_eq!((page.status.as_u16(), page.header("refresh")), (429, None));
    assert!(page.text().contains("Reload this page"));
}
