//! A route's quotas apply, or the route is refused.

use redis_layers::rate_limit::{Quota, RateLimitLayer};
use redis_layers::{ErrorKind, Key};
use tower::Layer;

use super::{router, site, statuses};
use crate::support::{Backend, Site};

async fn layer(routes: &[&str]) -> RateLimitLayer {
    let redis = Backend::shared().connect().await;
    let layer = RateLimitLayer::new(&redis, "api", Quota::per_day(100), Key::global());
    let routes = routes.iter().map(|&route| (route, Quota::per_day(1)));
    layer.set_route_quotas(routes).unwrap();
    layer
}

#[tokio::test]
async fn a_route_that_can_never_match_is_an_error() {
    let layer = layer(&["/v1/things:batch", "/{{a}}", "/img{n}.png", "/"]).await;
    for routes in [
        &["/orders/*/pay"][..],
        &["/orders/:id/pay"],
        &["/orders/<id>"],
        &["/orders/[id]"],
        &["/shop.Orders/*"],
        &["/orders?page=1"],
        &["/orders/{id"],
        &["/orders/{}"],
        &["/{*rest}/pay"],
        &["/orders/{a}", "/orders/{b}"],
    ] {
        let quotas = routes.iter().map(|&route| (route, Quota::per_day(1)));
        let error = layer.set_route_quotas(quotas).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{routes:?}");
    }
}

#[tokio::test]
async fn a_route_applies_whatever_its_parameters_are_called() {
    let router = router().route("/orders/new", axum::routing::get("ok"));
    let site = Site::axum(router.layer(layer(&["/orders/{order}"]).await)).await;
    let targets = ["/orders/1", "/orders/2", "/orders/new"];
    assert_eq!(statuses(&site, &targets).await, [200, 429, 200]);
}

#[tokio::test]
async fn a_path_applies_however_it_is_spelled() {
    let site = site(layer(&["/orders/7", "/orders/é"]).await).await;
    let targets = [
        "/orders/7",
        "/orders/%37",
        "/orders/07",
        "/orders/%C3%A9",
        "/orders/%c3%a9",
    ];
    assert_eq!(statuses(&site, &targets).await, [200, 429, 429, 200, 429]);
}

#[tokio::test]
async fn the_most_specific_route_applies_where_no_router_has_chosen() {
    let layer = layer(&["/{*rest}", "/a/{id}", "/a/{id}.png", "/a/{id}/pay"]).await;
    let site = Site::hyper(layer.layer(axum::Router::new().fallback("ok"))).await;
    for pair in [
        ["/a/1", "/%61/2"],
        ["/a/1.png", "/a/2.png"],
        ["/a/1/pay", "/a/2/pay"],
        ["/a/", "/b/c"],
    ] {
        assert_eq!(statuses(&site, &pair).await, [200, 429], "{pair:?}");
    }
    assert_eq!(statuses(&site, &["/", "/"]).await, [200, 200]);
}

#[tokio::test]
async fn an_option_that_can_never_take_effect_is_an_error() {
    let layer = layer(&[]).await;
    let redis = Backend::shared().connect().await;
    let brief = Quota::new(9, std::time::Duration::from_millis(5));
    let errors = [
        RateLimitLayer::new(&redis, "brief", brief, Key::global())
            .leased(5)
            .validate()
            .unwrap_err(),
        layer.clone().cost(101).validate().unwrap_err(),
        layer.clone().cost(10).leased(10).validate().unwrap_err(),
        layer
            .clone()
            .cost(2)
            .set_route_quotas([("/", Quota::per_day(1))])
            .unwrap_err(),
        "5/min; burst=1; burst=2".parse::<Quota>().unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::Config; 5]);
    layer.cost(100).validate().unwrap();
}

#[tokio::test]
async fn a_route_may_name_a_method() {
    let layer = layer(&["POST /a", " get\t /orders/{id}", "/orders/{order}"]).await;
    let any = axum::routing::any("ok");
    let router = axum::Router::new()
        .route("/a", any.clone())
        .route("/orders/{id}", any);
    let site = Site::axum(router.layer(layer.clone())).await;
    for (method, target, status) in [
        ("POST", "/a", 200),
        ("POST", "/a", 429),
        ("GET", "/a", 200),
        ("GET", "/a", 200),
        ("GET", "/orders/1", 200),
        ("HEAD", "/orders/2", 429),
        ("PUT", "/orders/1", 200),
        ("DELETE", "/orders/2", 429),
    ] {
        assert_eq!(
            site.request(method, target).send().await.status,
            status,
            "{method} {target}"
        );
    }
    let long = "/".repeat(30 << 20);
    for routes in [
        &["PSOT /a"][..],
        &["GET,POST /a"],
        &["POST"],
        &["POST a"],
        &["POST /a", "post /a"],
        &[&long],
    ] {
        let quotas = routes.iter().map(|&route| (route, Quota::per_day(1)));
        let error = layer.set_route_quotas(quotas).unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().len() < 200);
    }
}
