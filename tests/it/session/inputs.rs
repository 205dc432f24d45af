//! Values that JSON cannot hold, headers for CDNs, and options that could never take effect.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::Response;
use redis_layers::ErrorKind;
use redis_layers::session::{SessionCookie, SessionLayer};
use serde_json::json;

use super::rig::{names, open, replicas, sign_in, start, visit};
use crate::support::{Backend, Site};

#[tokio::test]
async fn a_value_reads_back_or_is_refused_when_written() {
    let (_backend, a, b) = replicas(|layer| layer).await;
    let (cookie, price) = (start(&a).await, 117.633_311_394_000_17_f64);
    visit(&a, &cookie, async |session| {
        session.insert("price", price).await.unwrap()
    })
    .await;
    let (read, _) = visit(&b, &cookie, async |session| session.get("price").await).await;
    assert_eq!(read.unwrap(), Some(price));

    let deep = (0..128).fold(json!(1), |inner, _| json!([inner]));
    let (results, reply) = visit(&a, &cookie, async |session| {
        [
            session.insert("x", f64::NAN).await,
            session.insert("x", Some(f32::INFINITY)).await,
            session.insert("x", Some(None::<u8>)).await,
            session.insert("x", &deep).await,
        ]
    })
    .await;
    assert_eq!(
        results.map(|result| result.unwrap_err().kind()),
        [ErrorKind::Codec; 4]
    );
    assert_eq!(reply.status, 500);
    assert_eq!(names(&b, &cookie).await, ["price", "seed"]);
}

#[tokio::test]
async fn no_field_makes_a_private_response_public() {
    let fields = [
        "cloudflare-cdn-cache-control",
        "vercel-cdn-cache-control",
        "edge-control",
        "x-accel-expires",
    ];
    let (_backend, layer, _) = replicas(|layer| layer).await;
    let request = open(&layer, &start(&layer).await).await;
    request.session.user().await.unwrap();
    let head = Response::builder().header("cache-control", "public; s-maxage=9; max-age=5");
    let head = fields
        .iter()
        .fold(head, |head, name| head.header(*name, "max-age=9"));
    let reply = request.close_with(head).await;
    assert_eq!(reply.header("cache-control").unwrap(), "private, max-age=5");
    assert_eq!(fields.map(|name| reply.header(name)), [const { None }; 4]);
}

#[tokio::test]
async fn an_option_that_can_never_take_effect_is_an_error() {
    let (_backend, layer, _) = replicas(|layer| layer).await;
    let (day, cookie) = (Duration::from_secs(86_400), SessionCookie::new);
    for wrong in [
        layer.clone().idle_timeout(day).absolute_timeout(day / 2),
        layer.clone().cookie(cookie().partitioned(true)),
        layer.clone().cookie(cookie()).bearer(),
        layer.clone().header("Connection"),
        layer.clone().cookie(cookie().domain("*.site.test")),
        layer.clone().cookie(cookie().path("/app/*")),
    ] {
        let site = Site::axum(
            Router::new()
                .route("/", get(async || ()))
                .layer(wrong.clone()),
        )
        .await;
        assert_eq!(site.get("/").send().await.status, 500);
        assert_eq!(wrong.validate().unwrap_err().kind(), ErrorKind::Config);
    }
    for right in [
        layer.clone().idle_timeout(day).absolute_timeout(day),
        layer.clone().absolute_timeout(Duration::from_secs(60)),
        layer
            .clone()
            .cookie(cookie().domain(".site.test").path("/app")),
    ] {
        right.validate().unwrap();
    }
}

#[tokio::test]
async fn a_handle_from_before_the_name_is_an_error() {
    let redis = Backend::shared().connect().await;
    let layer = SessionLayer::new(&redis);
    let _stranded = layer.sessions();
    let mistake = layer.name("shop").validate().unwrap_err();
    assert!(mistake.to_string().contains("`sessions()` after `name`"));

    let shop = SessionLayer::new(&redis).name("shop");
    let sessions = shop.sessions();
    let admin = shop.clone().name("admin").validate().unwrap();
    let shop = shop.name("shop").preload().validate().unwrap();
    sign_in(&admin, "", "ann").await;
    sign_in(&shop, "", "ann").await;
    assert_eq!(sessions.revoke_all("ann").await.unwrap(), 1);
}
