//! A route's quotas apply, or the route is refused.

use redis_layers::rate_limit::{Quota, RateLimitLayer};
use redis_layers::{ErrorKind, Key};
use tower::Layer;

use super::{router, site, statuses};
use crate::support::grpc::{BOOK, GREET, greeter};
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

#[tokio::test]
async fn a_catch_all_covers_the_routes_below_it_that_are_not_listed() {
    let ok = || axum::routing::get("ok");
    let admin = ["/users", "/logs/{day}", "/keys"].into_iter();
    let admin = admin.fold(axum::Router::new(), |router, route| {
        router.route(route, ok())
    });
    let layer = layer(&["/admin/{*rest}", "/keys"]).await;
    let router = axum::Router::new()
        .route("/other", ok())
        .nest("/admin", admin.layer(layer.clone()));
    let site = Site::axum(router).await;
    let targets = [
        "/admin/users",
        "/admin/logs/1",
        "/admin/keys",
        "/admin/keys",
    ];
    assert_eq!(statuses(&site, &targets).await, [200, 429, 200, 429]);
}

#[tokio::test]
async fn a_pattern_covers_the_grpc_methods_of_a_router() {
    let echo = greeter(async |request| Ok(request.into_inner().into()));
    let routes = tonic::service::Routes::new(echo).into_axum_router();
    let service = GREET.rsplit_once('/').unwrap().0;
    for pattern in ["{*rest}", "{method}"] {
        let layer = layer(&[&format!("{service}/{pattern}")]).await;
        let site = Site::axum(routes.clone().layer(layer)).await;
        for (method, code) in [(GREET, 0), (BOOK, 8)] {
            let reply = site.post(method).grpc(b"").send().await;
            assert_eq!(reply.grpc_status(), Some(code), "{pattern}");
        }
    }
}

#[tokio::test]
async fn a_path_or_a_method_comes_before_the_pattern_as_the_router_spells_it() {
    let layer = layer(&[]).await;
    let quotas = [
        ("/orders/{id}", 9),
        ("/orders/export", 1),
        ("POST /orders/{order}", 1),
    ];
    let quotas = quotas.map(|(route, limit)| (route, Quota::per_day(limit)));
    layer.set_route_quotas(quotas).unwrap();
    let router = axum::Router::new().route("/orders/{id}", axum::routing::any("ok"));
    let site = Site::axum(router.layer(layer)).await;
    let targets = [
        "/orders/export",
        "/orders/%65xport",
        "/orders/1",
        "/orders/1",
    ];
    assert_eq!(statuses(&site, &targets).await, [200, 429, 200, 200]);
    for status in [200, 429] {
        assert_eq!(site.post("/orders/1").send().await.status, status);
    }
}
