//! Who may look, who may act, and what every answer carries.

use std::net::SocketAddr;

use http::Request;
use redis_layers::PeerAddr;
use redis_layers::dashboard::{Access, Dashboard};
use redis_layers::rate_limit::{Quota, RateLimiter};
use tower::ServiceExt;

use super::{Console, notices};
use crate::support::{Backend, Site, eventually};

const RESET: &str = "/?action=reset&name=api&key=ada";

async fn dashboard(access: Access) -> Dashboard {
    Dashboard::new(&Backend::shared().connect().await, access)
}

#[tokio::test]
async fn loopback_means_this_machine_by_its_own_name_and_through_no_proxy() {
    let dashboard = dashboard(Access::loopback_without_secret()).await;
    let local = ("host", "localhost:3000");
    type Headers<'a> = &'a [(&'a str, &'a str)];
    let cases: [(Option<&str>, Headers<'_>, u16); 11] = [
        (Some("127.0.0.1:9"), &[local], 200),
        (Some("[::1]:9"), &[("host", "[::1]:3000")], 200),
        (Some("[::ffff:127.0.0.1]:9"), &[("host", "LOCALHOST.")], 200),
        (Some("192.0.2.1:9"), &[local], 403),
        (
            Some("192.0.2.1:9"),
            &[local, ("x-forwarded-for", "127.0.0.1")],
            403,
        ),
        (
            Some("127.0.0.1:9"),
            &[local, ("x-forwarded-for", "192.0.2.1")],
            403,
        ),
        (
            Some("127.0.0.1:9"),
            &[local, ("forwarded", "for=192.0.2.1")],
            403,
        ),
        (Some("127.0.0.1:9"), &[("host", "localhost.site.test")], 403),
        (Some("127.0.0.1:9"), &[local, ("host", "site.test")], 403),
        (Some("127.0.0.1:9"), &[], 403),
        (None, &[local], 403),
    ];
    for (peer, headers, status) in cases {
        let mut request = Request::get("/?asset=style.css");
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        if let Some(peer) = peer {
            request = request.extension(PeerAddr::new(peer.parse::<SocketAddr>().unwrap()));
        }
        let response = dashboard.clone().oneshot(request.body(()).unwrap()).await;
        assert_eq!(response.unwrap().status(), status, "{peer:?} {headers:?}");
    }
    let site = Site::hyper(dashboard).await;
    let over_http2 = site.get("/any/path").header("host", "127.0.0.1").http2();
    assert_eq!(over_http2.send().await.status, 200);
}

#[tokio::test]
async fn loopback_needs_its_link_since_a_local_proxy_may_add_no_header() {
    let access = Access::loopback();
    let link = format!("/admin{}", access.link_query().unwrap());
    assert!(!format!("{access:?}").contains(&link[14..]));
    let site = Site::hyper(dashboard(access).await).await;
    let get = |target: &str| site.get(target).header("host", "localhost:3000");
    let of_another = format!("/admin{}", Access::loopback().link_query().unwrap());
    for target in ["/admin", "/admin?secret=", &of_another] {
        let refused = get(target).send().await;
        assert_eq!((refused.status.as_u16(), refused.cookie()), (403, None));
        assert!(refused.text().contains("link") && !refused.text().contains(&link[14..]));
    }
    let cookie = get(&link).send().await.cookie().unwrap();
    let again = || get("/admin/?page=queues").header("cookie", format!("a=b; {cookie}"));
    assert_eq!(again().send().await.status, 200);
    let forwarded = again().header("x-forwarded-for", "192.0.2.1");
    assert_eq!(forwarded.send().await.status, 403);
    let altered = get("/admin").header("cookie", format!("{cookie}x"));
    assert_eq!(altered.send().await.status, 403);
}

#[tokio::test]
async fn an_action_works_behind_a_proxy_that_reports_the_host_and_names_one_that_does_not() {
    let console = Console::new(&Backend::shared().connect().await).await;
    let call = |origin: &str, headers: &[(&str, &str)]| {
        let call = console.call("POST", &[("action", "reset"), ("name", "a"), ("key", "b")]);
        let call = call.header("origin", origin);
        (headers.iter())
            .fold(call, |call, (name, value)| call.header(name, value))
            .send()
    };
    let (origin, inner) = ("http://ops.test:8080", ("host", "10.0.0.7:3000"));
    let port = ("x-forwarded-port", "8080");
    for headers in [
        &[inner, ("x-forwarded-host", "OPS.test:8080, edge.test")][..],
        &[
            inner,
            ("forwarded", r#"for=192.0.2.1;host="ops.test:8080""#),
        ],
        &[inner, ("x-forwarded-host", "ops.test"), port],
        &[("host", "ops.test"), port],
    ] {
        // The action is tried, and finds nothing to reset.
        assert_eq!(call(origin, headers).await.status, 404, "{headers:?}");
        for other in [
            "http://other.test:8080",
            "http://ops.test:9090",
            "null",
            "http://",
        ] {
            assert_eq!(
                call(other, headers).await.status,
                403,
                "{other} {headers:?}"
            );
        }
    }
    let unreported = call(origin, &[inner]).await;
    assert!(unreported.status == 403 && unreported.text().contains("proxy"));
    let told = [
        ("x-forwarded-host", "ops.test:8080"),
        ("sec-fetch-site", "cross-site"),
    ];
    assert_eq!(call(origin, &told).await.status, 403);
}

#[tokio::test]
async fn a_password_is_asked_for_and_an_empty_one_lets_nobody_in() {
    let guarded = dashboard(Access::password("ada", "sé:same")).await;
    assert!(!format!("{guarded:?}").contains("same"));
    let site = Site::hyper(guarded).await;
    let asked = site.get("/").send().await;
    assert!(
        asked
            .header("www-authenticate")
            .unwrap()
            .starts_with("Basic")
    );
    for (credentials, status) in [
        ("Basic YWRhOnPDqTpzYW1l", 200),
        ("basic  YWRhOnPDqTpzYW1l", 200),
        ("Bearer YWRhOnPDqTpzYW1l", 401),
        ("Basic YWRhOg==", 401),
        ("Basic !", 401),
    ] {
        let reply = site
            .get("/")
            .header("authorization", credentials)
            .send()
            .await;
        assert_eq!(reply.status, status, "{credentials}");
    }
    let site = Site::hyper(dashboard(Access::password("ada", "")).await).await;
    let empty = site.get("/").header("authorization", "Basic YWRhOg==");
    assert_eq!(empty.send().await.status, 403);
}

#[tokio::test]
async fn an_action_needs_permission_the_switch_a_post_and_the_same_origin() {
    let redis = Backend::shared().connect().await;
    let limiter = RateLimiter::new(&redis, "api", Quota::per_day(100));
    let _ = limiter.check("ada").await.unwrap();
    let access =
        Access::from_async(|request| std::future::ready(!request.headers.contains_key("x-guest")));
    let read_only = Dashboard::new(&redis, access);
    let site = Site::hyper(read_only.clone().actions(true)).await;
    let read_only = Site::hyper(read_only).await;

    for (call, status) in [
        (read_only.post(RESET), 403),
        (site.post(RESET).header("x-guest", "1"), 403),
        (site.get(RESET), 200),
        (site.request("DELETE", RESET), 405),
        (site.post("/?page=limiters"), 405),
        (site.post(RESET).header("sec-fetch-site", "cross-site"), 403),
        (site.post(RESET).header("sec-fetch-site", "same-site"), 403),
        (site.post(RESET).header("origin", "http://other.test"), 403),
        (site.post(RESET).header("origin", "null"), 403),
    ] {
        assert_eq!(call.send().await.status, status);
    }
    assert_eq!(limiter.check("ada").await.unwrap().remaining(), 98);

    let page = "/?page=limiter&name=api&key=ada";
    let whole = site.get(page).header("accept", "text/plain").send().await;
    assert!(whole.text().contains("token bucket"), "{}", whole.text());
    let offers_reset =
        async |site: &Site| site.get(page).send().await.text().contains("action=reset");
    eventually("the counter is shown", async || offers_reset(&site).await).await;
    assert!(!offers_reset(&read_only).await);

    let done = site
        .post(RESET)
        .header("origin", "http://site.test")
        .send()
        .await;
    let next = done.header("location").unwrap();
    assert_eq!(
        (done.status.as_u16(), &next[..]),
        (303, "?page=limiter&name=api&key=ada&done=reset&count=1")
    );
    assert!(
        site.get(&format!("/{next}"))
            .send()
            .await
            .text()
            .contains("Reset 1 counter.")
    );
    assert_eq!(limiter.check("ada").await.unwrap().remaining(), 99);
}

#[tokio::test]
async fn a_wrong_address_says_what_is_wrong_under_the_same_policy() {
    let console = Console::new(&Backend::shared().connect().await).await;
    for (query, status, cause) in [
        ("page=nothing", 400, "unknown variant `nothing`"),
        ("page=queue", 400, "missing field `name`"),
        ("page=queue&name=a&name=b", 400, "duplicate field `name`"),
        ("page=redis&action=reset", 400, "only one of"),
        ("page=redis&done=Send+money", 400, "unknown variant"),
        ("page=boards&from=-1", 400, "number of rows"),
        (
            "page=group&name=a&group=b&state=lost",
            400,
            "one of waiting",
        ),
        ("page=group&name=a&group=b&from=!", 400, "cursor"),
        ("page=job&name=a&group=b&id=7", 400, "not a job ID"),
        (
            "page=job&name=a&group=b&id=7-1",
            404,
            "has succeeded, unless",
        ),
        (
            "page=cache&pattern=lock&name=a",
            400,
            "`cache` or `http_cache`",
        ),
        (
            "page=cache&pattern=http_cache&name=a&key=x",
            400,
            "must start with `/`",
        ),
        ("page=board&name=a&from=18446744073709551615", 200, ""),
        ("page=queue&name=a&from=18446744073709551615", 200, ""),
        ("page=locks&from=18446744073709551615", 200, ""),
    ] {
        let call = console.0.get(&format!("/ops/redis/?{query}"));
        let reply = call.header("accept", "Application/JSON; q=1").send().await;
        let told = notices(&reply.json());
        assert!(
            reply.status == status && told.contains(cause),
            "{query}: {told}"
        );
        let policy = reply.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        assert_eq!(reply.header("cache-control").unwrap(), "no-store");
    }
}
