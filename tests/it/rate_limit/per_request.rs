//! Quotas, costs and refunds that depend on the route, the request or the response.

use std::collections::HashMap;

use axum::Router;
use axum::routing::get;
use redis_layers::Key;
use redis_layers::rate_limit::{Decision, Quota, RateLimitLayer};

use super::{daily, remaining, site, statuses};
use crate::support::{Backend, Site};

async fn layer(limit: u64, key: Key) -> RateLimitLayer {
    let redis = Backend::shared().connect().await;
    RateLimitLayer::new(&redis, "api", Quota::per_day(limit), key)
}

#[tokio::test]
async fn routes_share_a_budget_unless_the_key_holds_the_route() {
    let targets = ["/a", "/b", "/orders/1", "/orders/2"];
    let shared = site(layer(1, Key::client_ip()).await).await;
    assert_eq!(statuses(&shared, &targets).await, [200, 429, 429, 429]);
    let separate = site(layer(1, Key::client_ip().and(Key::route())).await).await;
    assert_eq!(statuses(&separate, &targets).await, [200, 200, 200, 429]);
}

#[tokio::test]
async fn route_quotas_are_loaded_and_replaced_while_running() {
    let layer = layer(1, Key::client_ip()).await;
    let site = site(layer.clone()).await;
    let load = |text: &str| {
        layer.set_route_quotas(toml::from_str::<HashMap<String, Quota>>(text).unwrap())
    };
    load(r#""/orders/{id}" = "2/day; algorithm=fixed_window""#).unwrap();
    let targets = ["/orders/1", "/orders/2", "/orders/3", "/a", "/b"];
    assert_eq!(statuses(&site, &targets).await, [200, 200, 429, 200, 429]);

    let error = load(r#"orders = "9/day""#).unwrap_err();
    assert!(error.to_string().contains("\"orders\""), "{error}");
    assert_eq!(statuses(&site, &["/orders/1"]).await, [429]);

    load("'/orders/{id}' = '3/day; algorithm=fixed_window'\n'/b' = '1/day'").unwrap();
    assert_eq!(statuses(&site, &targets).await, [200, 429, 429, 429, 200]);
    layer.limiter().set_quotas(Quota::per_hour(1)).unwrap();
    assert_eq!(statuses(&site, &["/a", "/a"]).await, [200, 429]);
}

#[tokio::test]
async fn a_request_chooses_its_quota() {
    let layer = layer(1, Key::header("user")).await;
    let site = site(layer.quotas_from(|request| {
        let is_paying = request.headers.get("user")? == "paying";
        is_paying.then_some(Quota::per_day(3))
    }))
    .await;
    for (user, expected) in [("free", 1), ("paying", 3)] {
        let mut allowed = 0;
        for _ in 0..4 {
            let reply = site.get("/").header("user", user).send().await;
            allowed += u64::from(reply.status == 200);
        }
        assert_eq!(allowed, expected);
    }
    assert_eq!(statuses(&site, &["/"]).await, [400]);
}

#[tokio::test]
async fn a_request_has_its_own_cost() {
    let layer = layer(10, Key::global()).await;
    let by_query = |request: &http::request::Parts| request.uri.query().unwrap().parse().unwrap();
    let varying = site(layer.clone().cost_from(by_query)).await;
    let targets = ["/?11", "/?6", "/?5", "/?0"];
    assert_eq!(statuses(&varying, &targets).await, [400, 200, 429, 200]);
    assert!(
        varying
            .get("/?11")
            .send()
            .await
            .text()
            .contains("can never fit")
    );
    assert_eq!(
        statuses(&site(layer.cost(3)).await, &["/"; 2]).await,
        [200, 429]
    );
}

#[tokio::test]
async fn a_login_limit_counts_only_failures() {
    let redis = Backend::shared().connect().await;
    for quota in daily(2) {
        let layer = RateLimitLayer::new(&redis, "login", quota, Key::global())
            .refund_if(|response| response.status.is_success());
        let site = site(layer).await;
        let targets = ["/", "/", "/", "/wrong", "/"];
        assert_eq!(statuses(&site, &targets).await, [200, 200, 200, 404, 200]);
        let header = site.get("/").send().await.header("ratelimit").unwrap();
        assert!(header.starts_with(r#""login";r=1;"#), "{header}");
        assert_eq!(statuses(&site, &["/wrong", "/"]).await, [404, 429]);
    }
}

#[tokio::test]
async fn shadow_mode_only_reports() {
    let layer = layer(1, Key::header("user")).await.shadow(true);
    let handler = async |decision: Decision| decision.is_allowed().to_string();
    let site = Site::axum(Router::new().route("/", get(handler)).layer(layer)).await;
    for expected in ["true", "false", "false"] {
        let reply = site.get("/").header("user", "a").send().await;
        assert_eq!((reply.status.as_u16(), reply.text()), (200, expected));
        assert_eq!(
            reply.header("ratelimit").or(reply.header("retry-after")),
            None
        );
    }
    assert_eq!(statuses(&site, &["/"]).await, [200]);
}

#[tokio::test]
async fn skipped_requests_are_not_counted_and_still_have_a_decision() {
    let layer = layer(1, Key::global()).await.skip_if(|_| true);
    let handler = async |decision: Decision| format!("{:?}", decision.basis());
    let site = Site::axum(Router::new().route("/", get(handler)).layer(layer.clone())).await;
    assert_eq!(site.get("/").send().await.text(), "Unchecked");
    assert_eq!(remaining(layer.limiter(), "global").await, 1);
}
