//! Several session layers in one application.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::Response;
use redis_layers::OnFailure;
use redis_layers::session::{CurrentUser, Session, SessionCookie, SessionLayer};

use super::rig::*;
use crate::support::grpc::{self, Text};
use crate::support::{Backend, Log, Reply, Site};

async fn open_admin(shop: &SessionLayer, admin: SessionLayer, cookie: &str) -> Reply {
    let me = get(async |user: CurrentUser| user.into_id());
    let admin = Router::new().route("/me", me).layer(admin);
    let site = Site::axum(Router::new().nest("/admin", admin).layer(shop.clone())).await;
    site.get("/admin/me").header("cookie", cookie).send().await
}

fn named(name: &str) -> SessionCookie {
    SessionCookie::new().name(name)
}

#[tokio::test]
async fn an_inner_layer_with_other_options_needs_its_own_name() {
    let log = Log::capture();
    let (_backend, shop, inner) = replicas(|layer| layer).await;
    let (cookie, minute) = (sign_in(&shop, "", "ann").await, Duration::from_secs(60));
    for admin in [
        inner.clone().cookie(named("admin")),
        inner.clone().bearer(),
        inner.clone().idle_timeout(minute),
        inner.clone().absolute_timeout(minute),
        inner.clone().renewal_interval(minute / 2),
        inner.clone().max_session_size(9),
        inner.clone().max_sessions_per_user(1),
        SessionLayer::new(&Backend::shared().connect().await),
    ] {
        let logged = log.count("its own `.name(..)`");
        assert_eq!(open_admin(&shop, admin.clone(), &cookie).await.status, 500);
        assert_eq!(log.count("its own `.name(..)`"), logged + 1);
        assert_eq!(
            open_admin(&shop, admin.name("admin"), &cookie).await.status,
            401
        );
    }
    let (lenient, strict) = (OnFailure::Allow, OnFailure::Refuse);
    for (outer, own) in [(lenient, strict), (strict, lenient)] {
        let (outer, own) = (
            shop.clone().on_failure(outer),
            inner.clone().on_failure(own),
        );
        assert_eq!(open_admin(&outer, own, &cookie).await.status, 500);
    }
    let clashing = inner.name("admin").cookie(named("__Host-session"));
    assert_eq!(open_admin(&shop, clashing, &cookie).await.status, 500);
}

#[tokio::test]
async fn an_inner_layer_may_repeat_or_omit_the_options_and_word_its_refusals() {
    let (_backend, shop, plain) = replicas(|layer| layer).await;
    let shop = shop
        .cookie(named("shop"))
        .idle_timeout(Duration::from_secs(600));
    let cookie = sign_in(&shop, "", "ann").await;
    for inner in [plain.clone(), shop.clone()] {
        assert_eq!(
            open_admin(&shop, inner.preload(), &cookie).await.text(),
            "ann"
        );
    }
    let redirect = |_: &_, _: &_| Response::builder().status(303).body(String::new()).unwrap();
    assert_eq!(
        open_admin(&shop, plain.on_reject_with(redirect), "")
            .await
            .status,
        303
    );
}

#[tokio::test]
async fn an_id_opens_nothing_in_another_cookie() {
    let (_backend, shop, admin) = replicas(|layer| layer).await;
    let admin = admin.cookie(named("admin"));
    let cookie = sign_in(&shop, &start(&shop).await, "ann").await;
    let pasted = cookie.replace("__Host-session=", "admin=");
    assert_eq!(user(&admin, &pasted).await, None);
    log_out(&admin, &pasted).await;
    assert_eq!(user(&shop, &cookie).await.unwrap(), "ann");
}

#[tokio::test]
async fn a_grpc_service_is_not_opened_by_the_outer_layers_metadata() {
    let (_backend, shop, admin) = replicas(|layer| layer).await;
    let (shop, admin) = (shop.header("x-shop"), admin.header("x-admin"));
    let (token, _) = visit(&shop, "", async |session| {
        session.sign_in("ann").await.unwrap();
        session.issued_token().await.unwrap().unwrap()
    })
    .await;
    for (admin, code) in [(admin.clone(), 13), (admin.name("admin"), 16)] {
        let me = grpc::greeter(|request: tonic::Request<Text>| async move {
            let user = request
                .extensions()
                .get::<Session>()
                .unwrap()
                .user()
                .await?;
            let user = user.ok_or_else(|| tonic::Status::unauthenticated("nobody"))?;
            Ok(tonic::Response::new(Text::new(user)))
        });
        let (_site, client) = grpc::serve((shop.clone(), admin), me).await;
        let mut request = tonic::Request::new(Text::new(""));
        request
            .metadata_mut()
            .insert("x-shop", token.parse().unwrap());
        let status = client.call(grpc::GREET, request).await.unwrap_err();
        assert_eq!(status.code() as i32, code);
    }
}
