//! What pages about an account need: the user, one CSRF token, and the list of devices.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::Response;
use redis_layers::session::{CurrentUser, Session, SessionInfo, SessionLayer, SignIn};
use redis_layers::{ErrorKind, OnFailure, RejectionKind};

use super::rig::*;
use crate::support::{Admin, Backend, Site, eventually, join_all};

const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);

async fn only_device(layer: &SessionLayer, user: &str) -> SessionInfo {
    let mut listed = layer.sessions().list(user).await.unwrap();
    assert_eq!(listed.len(), 1);
    listed.remove(0)
}

#[tokio::test]
async fn tabs_that_all_found_a_field_absent_get_one_value() {
    let (backend, a, b) = replicas(|layer| layer).await;
    let cookie = start(&a).await;
    let tabs = join_all((0..20).map(|tab| open([&a, &b][tab % 2], &cookie))).await;
    for tab in &tabs {
        assert_eq!(tab.session.get::<u8>("csrf").await.unwrap(), None);
    }
    let asking = (tabs.iter().zip(10_u8..)).map(|(it, own)| it.session.get_or_insert("csrf", own));
    let tokens = BTreeSet::from_iter(join_all(asking).await.into_iter().map(Result::unwrap));
    for reply in join_all(tabs.into_iter().map(Open::close)).await {
        assert_eq!(reply.status, 200);
    }
    let (later, _) = visit(&b, &cookie, async |it| it.get_or_insert("csrf", 0).await).await;
    assert_eq!(tokens, BTreeSet::from([later.unwrap()]));
    assert_eq!(
        backend.query::<usize>(("HGET", only_key(&backend), "n")),
        5 + 6
    );
}

#[tokio::test]
async fn get_or_insert_follows_the_rules_of_other_writes() {
    let (_backend, a, b) = replicas(|layer| layer.max_session_size(20)).await;
    let (first, reply) = visit(&a, "", async |it| it.get_or_insert("seed", 1).await).await;
    let cookie = reply.cookie().unwrap();
    assert_eq!(first.unwrap(), 1);

    let (_, reply) = visit(&b, &cookie, async |session| {
        let wrong_type = session.get_or_insert("seed", String::new()).await;
        assert_eq!(wrong_type.unwrap_err().kind(), ErrorKind::Codec);
        session.remove("seed").await.unwrap();
        assert_eq!(session.get_or_insert("seed", 2).await.unwrap(), 2);
    })
    .await;
    assert_eq!(reply.status, 200);
    for size in [13, 100] {
        let too_large = async |it: &Session| it.get_or_insert("x", "-".repeat(size)).await;
        assert_eq!(visit(&b, &cookie, too_large).await.1.status, 413);
    }

    let slow = open(&a, &cookie).await;
    assert_eq!(slow.session.get("seed").await.unwrap(), Some(2));
    assert_eq!(slow.session.names().await.unwrap(), ["seed"]);
    log_out(&b, &cookie).await;
    slow.session.get_or_insert("late", 1).await.unwrap_err();
    assert_eq!(slow.close().await.status, 409);
}

#[tokio::test]
async fn last_seen_moves_on_without_a_write_for_each_read() {
    let backend = Backend::private().patient();
    let layer = SessionLayer::new(&backend.connect().await);
    let eager = SessionLayer::new(&backend.connect().await).renewal_interval(Duration::ZERO);
    let plain = sign_in(&layer, "", "ann").await;
    let remembered = sign_in(&layer, "", SignIn::new("bob").remember_for(MONTH)).await;

    let writes = backend.calls("hset");
    for (name, cookie) in [("ann", &plain), ("bob", &remembered)] {
        join_all((0..20).map(|_| user(&layer, cookie))).await;
        let device = only_device(&layer, name).await;
        assert_eq!(device.last_seen_at(), device.signed_in_at());
    }
    assert_eq!(backend.calls("hset"), writes);

    user(&eager, &plain).await;
    let device = only_device(&layer, "ann").await;
    assert!(device.last_seen_at() > device.signed_in_at());

    let before = only_device(&layer, "bob").await;
    eventually("the remembered session is seen", async || {
        let (_, reply) = visit(&eager, &remembered, async |it| it.user().await).await;
        assert_eq!(reply.cookie(), None);
        only_device(&layer, "bob").await.last_seen_at() > before.last_seen_at()
    })
    .await;
    assert_eq!(backend.calls("hset"), writes + 2);
    let after = only_device(&layer, "bob").await;
    assert!(after.is_remembered() && after.signed_in_at() == before.signed_in_at());
}

#[tokio::test]
async fn a_session_is_renewed_although_redis_is_out_of_memory() {
    let backend = Backend::private().patient();
    let layer = SessionLayer::new(&backend.connect().await);
    let (cookie, key) = (start(&layer).await, only_key(&backend));
    backend.run(("EXPIRE", &key, 100));
    backend.run(("CONFIG", "SET", "maxmemory", 1));
    assert_eq!(names(&layer, &cookie).await, ["seed"]);
    assert!(backend.query::<i64>(("TTL", key)) > 1700);
}

#[tokio::test]
async fn signing_in_again_can_keep_the_label_and_remember_me() {
    let (_backend, a, b) = replicas(|layer| layer).await;
    let first = SignIn::new("ann").remember_for(MONTH).label("phone");
    let mut cookie = sign_in(&a, "", first).await;
    let again = SignIn::new("ann").inherit(true);
    for (details, user, label, is_remembered) in [
        (again.clone(), "ann", Some("phone"), true),
        (again.clone().label("tablet"), "ann", Some("tablet"), true),
        (SignIn::new("bob").inherit(true), "bob", None, false),
        (again.label("desk"), "ann", Some("desk"), false),
        (SignIn::new("ann"), "ann", None, false),
    ] {
        let (_, reply) = visit(&b, &cookie, async |it| it.sign_in(details).await).await;
        let seconds = if is_remembered { MONTH.as_secs() } else { 1800 };
        assert_eq!(max_age(&reply), Some(seconds as i64));
        let device = only_device(&a, user).await;
        assert_eq!(
            (device.label(), device.is_remembered()),
            (label, is_remembered)
        );
        cookie = reply.cookie().unwrap();
    }
}

async fn site(layer: SessionLayer) -> Site {
    let maybe = async |user: Option<CurrentUser>| format!("{:?}", user.map(CurrentUser::into_id));
    let routes = Router::new()
        .route("/me", get(async |user: CurrentUser| user.to_string()))
        .route("/maybe", get(maybe))
        .route_layer(layer);
    Site::axum(routes.route("/outside", get(async |_: CurrentUser| ()))).await
}

#[tokio::test]
async fn the_extractor_gives_the_user_or_401() {
    let (_backend, a, b) = replicas(|layer| layer).await;
    let (anonymous, cookie) = (start(&b).await, sign_in(&b, "", "ann").await);
    let plain = site(a.clone()).await;
    let get =
        async |path: &str, cookie: &str| plain.get(path).header("cookie", cookie).send().await;
    let reply = get("/me", &cookie).await;
    assert_eq!(reply.text(), "ann");
    assert_eq!(reply.header("cache-control").unwrap(), "private");
    assert_eq!(get("/maybe", &cookie).await.text(), r#"Some("ann")"#);
    assert_eq!(get("/outside", &cookie).await.status, 500);

    log_out(&b, &cookie).await;
    for cookie in ["", "__Host-session=junk", &anonymous, &cookie] {
        assert_eq!(get("/me", cookie).await.json()["status"], 401);
        assert_eq!(get("/maybe", cookie).await.text(), "None");
    }

    let reply = site(a.bearer()).await.get("/me").send().await;
    assert_eq!(reply.status, 401);
    assert_eq!(reply.header("www-authenticate").unwrap(), "Bearer");
    let redirecting = b.on_reject_with(|rejection, _| {
        assert_eq!(rejection.kind(), RejectionKind::Unauthenticated);
        let response = Response::builder().status(303).header("location", "/login");
        response.body(String::new()).unwrap()
    });
    assert_eq!(site(redirecting).await.get("/me").send().await.status, 303);
}

#[tokio::test]
async fn the_extractor_does_not_take_an_outage_for_a_logout() {
    let backend = Backend::private();
    let layer = SessionLayer::new(&backend.connect().await);
    let cookie = sign_in(&layer, "", "ann").await;
    backend.server().kill();
    for (on_failure, optional) in [(OnFailure::Refuse, 503), (OnFailure::Allow, 200)] {
        let site = site(layer.clone().on_failure(on_failure)).await;
        let get = |path: &str| site.get(path).header("cookie", &cookie).send();
        assert_eq!(get("/me").await.status, 503);
        assert_eq!(get("/maybe").await.status, optional);
    }
}
