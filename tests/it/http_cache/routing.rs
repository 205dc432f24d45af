//! Proxies, routers and middleware that change a request on its way to the cache.

use axum::Router;
use axum::extract::{OriginalUri, Path, Request};
use axum::middleware::map_request;
use axum::routing::get;
use http::Uri;

use super::rig::{Origin, Replica, Rig, layer};
use crate::support::{Backend, Log, Site};

#[tokio::test]
async fn what_a_proxy_reports_of_the_url_keeps_even_public_pages_apart() {
    let rig = Rig::new().await;
    let reports = [
        "",
        "x-forwarded-host: acme.test",
        "x-forwarded-host: globex.test",
        "x-forwarded-host: acme.test, globex.test",
        "forwarded: for=203.0.113.1;host=acme.test",
        "forwarded: for=203.0.113.1;host=\"globex.test\"",
        "x-original-host: acme.test",
        "x-forwarded-port: 8443",
        "x-forwarded-prefix: /acme",
        "x-envoy-original-path: /acme/",
        "x-scheme: https",
    ];
    for replica in [&rig.a, &rig.b] {
        for (index, report) in reports.iter().enumerate() {
            let request = format!("/ | > cache-control: public | {report}");
            let expected = format!("call {}", index + 1);
            assert_eq!(replica.text(&request).await, expected, "{report}");
        }
    }
    let respelled = "/ | x-forwarded-host:  ACME.test";
    assert_eq!(rig.b.text(respelled).await, "call 2");
    rig.a.ask("PUT /").await;
    assert!(!rig.b.hits(respelled).await);
}

#[tokio::test]
async fn a_nested_cache_keeps_tenants_apart_or_says_why_it_cannot() {
    let cache = layer(&Backend::shared().connect().await);
    let items = get(async |Path(tenant): Path<String>| tenant);
    let items = Router::new().route("/items", items).layer(cache);
    let router = Router::new().nest("/tenants/{id}", items);
    let site = Site::axum(router.clone()).await;
    for tenant in ["acme", "globex", "acme"] {
        let reply = site.get(&format!("/tenants/{tenant}/items")).send().await;
        assert_eq!(reply.text(), tenant);
    }

    // This is what the layer can see of a request without the `axum08` feature.
    let hide = map_request(async |mut request: Request| {
        request.extensions_mut().remove::<OriginalUri>();
        request
    });
    let site = Site::axum(router.layer(hide)).await;
    let log = Log::capture();
    assert_eq!(site.get("/tenants/acme/items").send().await.status, 500);
    assert_eq!(log.count("`axum08` feature"), 1);
}

#[tokio::test]
async fn the_uri_that_the_handler_sees_counts_too() {
    let choose_shop = map_request(async |mut request: Request| {
        let shop = request.headers_mut().remove("x-shop").unwrap();
        let uri = format!("{}?shop={}", request.uri().path(), shop.to_str().unwrap());
        *request.uri_mut() = uri.parse().unwrap();
        request
    });
    let cache = layer(&Backend::shared().connect().await);
    let page = get(async |uri: Uri| ([("cache-control", "public")], uri.to_string()));
    let router = Router::new().route("/", page);
    let replica = Replica {
        cache: cache.handle(),
        site: Site::axum(router.layer((choose_shop, cache))).await,
    };
    for shop in ["north", "south"] {
        let request = format!("/ | x-shop: {shop}");
        assert_eq!(replica.text(&request).await, format!("/?shop={shop}"));
        assert!(replica.hits(&request).await);
    }
    replica.cache.invalidate_url("/").await.unwrap();
    assert!(!replica.hits("/ | x-shop: north").await);
}

#[tokio::test]
async fn one_layer_on_a_router_and_on_its_route_does_not_wait_for_itself() {
    let (origin, cache) = (Origin::default(), layer(&Backend::shared().connect().await));
    let inner = origin.router().layer(cache.clone());
    let router = inner.clone().nest_service("/nested", inner);
    let replica = Replica::new(cache, router).await;
    for (path, page) in [("/a", "call 1"), ("/nested/a", "call 2")] {
        assert_eq!(replica.text(path).await, page);
        assert_eq!(replica.text(path).await, page);
    }
}
