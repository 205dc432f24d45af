//! The layer on real servers, and beside other layers.

use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::{get, post, put};
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use redis_layers::session::{SameSite, Session, SessionCookie, SessionLayer};
use redis_layers::{Error, Result};
use tower::{Layer, service_fn};

use super::rig::{only_key, replicas};
use crate::support::grpc::{self, Text};
use crate::support::{Log, Site};

fn shop() -> Router {
    async fn me(session: Session) -> Result<Result<String, StatusCode>> {
        Ok(session.user().await?.ok_or(StatusCode::UNAUTHORIZED))
    }
    async fn add(session: Session, Path(item): Path<String>, note: String) -> Result<()> {
        session.insert(&item, true).await?;
        session.insert("note", note).await
    }
    let cart = async |session: Session| session.names().await.map(|names| names.join(" "));
    let log_in = async |session: Session, user: String| session.sign_in(user).await;
    Router::new()
        .route("/me", get(me))
        .route("/login", post(log_in))
        .route("/logout", post(async |s: Session| s.destroy().await))
        .route("/cart", get(cart))
        .route("/cart/{item}", put(add))
}

#[tokio::test]
async fn two_axum_replicas_share_login_cart_and_logout() {
    let (_backend, a, b) = replicas(|layer| layer).await;
    let a = Site::axum(shop().layer(a)).await;
    let b = Site::axum(shop().layer(b)).await;
    let visitor = a.request("PUT", "/cart/fig").send().await.cookie().unwrap();
    let login = b.post("/login").header("cookie", visitor).body("ann");
    let cookie = login.send().await.cookie().unwrap();
    let get = async |site: &Site, path| site.get(path).header("cookie", &cookie).send().await;
    assert_eq!(get(&a, "/me").await.text(), "ann");

    let too_much = b.request("PUT", "/cart/pear").body("-".repeat(70_000));
    assert_eq!(too_much.header("cookie", &cookie).send().await.status, 413);
    assert_eq!(get(&b, "/cart").await.text(), "fig note");

    a.post("/logout").header("cookie", &cookie).send().await;
    assert_eq!(get(&b, "/me").await.status, 401);
}

#[tokio::test]
async fn a_layer_inside_another_of_its_name_shares_the_session() {
    let (backend, outer, inner) = replicas(|layer| layer).await;
    let site = Site::axum(shop().layer(inner.preload()).layer(outer)).await;
    let reply = site.post("/login").body("ann").send().await;
    assert_eq!(reply.headers.get_all("set-cookie").iter().count(), 1);
    only_key(&backend);
}

#[tokio::test]
async fn hyper_finds_the_session_in_the_extensions() {
    let (_backend, layer, _) = replicas(|layer| layer).await;
    let count = service_fn(|request: Request<hyper::body::Incoming>| async move {
        let session = request.extensions().get::<Session>().unwrap();
        let visits = session.increment("visits", 1).await?.to_string();
        Ok::<_, Error>(Response::new(Full::<bytes::Bytes>::from(visits)))
    });
    let site = Site::hyper(layer.layer(count)).await;
    let cookie = site.get("/").send().await.cookie().unwrap();
    let second = site.get("/").header("cookie", cookie).send().await;
    assert_eq!(second.text(), "2");
}

#[tokio::test]
async fn grpc_metadata_carries_the_session() {
    let (_backend, layer, _) = replicas(|layer| layer.header("x-session")).await;
    let swap = grpc::greeter(|request: tonic::Request<Text>| async move {
        let session = request.extensions().get::<Session>().unwrap();
        let last: Option<String> = session.take("last").await?;
        session.insert("last", &request.get_ref().text).await?;
        Ok(tonic::Response::new(Text::new(last.unwrap_or_default())))
    });
    let (_site, client) = grpc::serve(layer, swap).await;
    let first = client
        .call(grpc::GREET, tonic::Request::new(Text::new("one")))
        .await;
    let token = first.unwrap().metadata().get("x-session").unwrap().clone();
    let mut second = tonic::Request::new(Text::new("two"));
    second.metadata_mut().insert("x-session", token);
    assert_eq!(
        client
            .call(grpc::GREET, second)
            .await
            .unwrap()
            .get_ref()
            .text,
        "one"
    );
}

#[tokio::test]
async fn a_failed_call_keeps_what_its_http_equal_would() {
    let (_backend, layer, _) = replicas(|it| it.header("x-session").max_session_size(50)).await;
    let fail = grpc::greeter(|request: tonic::Request<Text>| async move {
        let session = request.extensions().get::<Session>().unwrap();
        session.insert("tried", true).await?;
        match request.get_ref().text.parse() {
            Ok(code) => return Err(tonic::Status::new(tonic::Code::from_i32(code), "no")),
            Err(_) => session.insert("large", "-".repeat(99)).await?,
        }
        Ok(tonic::Response::new(Text::new("")))
    });
    let (_site, client) = grpc::serve(layer, fail).await;
    for (text, code, is_saved) in [
        ("3", 3, true),
        ("11", 11, true),
        ("16", 16, true),
        ("2", 2, false),
        ("14", 14, false),
        ("too large", 11, false),
    ] {
        let call = client.call(grpc::GREET, tonic::Request::new(Text::new(text)));
        let status = call.await.unwrap_err();
        let outcome = (
            status.code() as i32,
            status.metadata().contains_key("x-session"),
        );
        assert_eq!(outcome, (code, is_saved), "{text}");
    }
}

#[tokio::test]
async fn a_missing_or_skipped_layer_is_named() {
    let (_backend, layer, _) = replicas(|layer| layer.skip_if(|_| true)).await;
    for router in [shop(), shop().layer(layer)] {
        let site = Site::axum(router).await;
        let reply = site.get("/me").send().await;
        assert_eq!(reply.status, 500);
        assert!(reply.text().contains("SessionLayer"));
    }
}

#[tokio::test]
async fn a_wrong_option_is_named_in_the_log() {
    let log = Log::capture();
    let (backend, _, _) = replicas(|layer| layer).await;
    let redis = backend.connect().await;
    let (layer, cookie) = (|| SessionLayer::new(&redis), SessionCookie::new);
    let insecure = || cookie().secure(false);
    for (layer, hint) in [
        (layer().idle_timeout(Duration::ZERO), "`idle_timeout` must"),
        (layer().absolute_timeout(Duration::ZERO), "absolute_timeout"),
        (layer().renewal_interval(Duration::MAX), "renewal_interval"),
        (layer().max_session_size(0), "max_session_size"),
        (layer().max_sessions_per_user(0), "max_sessions_per_user"),
        (layer().header("Authorization"), "use `bearer`"),
        (layer().name("two words"), "HTTP token"),
        (layer().cookie(cookie().path("/;x")), "its path"),
        (layer().cookie(cookie().domain("a:80")), "its domain"),
        (layer().cookie(insecure().name("__host-a")), "`__Host-`"),
        (layer().cookie(insecure().name("__Secure-a")), "`__Secure-`"),
        (layer().cookie(insecure().same_site(SameSite::None)), "None"),
    ] {
        let mistake = layer.clone().validate().unwrap_err();
        assert!(mistake.to_string().contains(hint), "{mistake}");
        let logged = log.count(hint);
        let app = shop().layer(layer);
        assert!(log.count(hint) > logged, "{hint}");
        assert_eq!(Site::axum(app).await.get("/me").send().await.status, 500);
    }
}
