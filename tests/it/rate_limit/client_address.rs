//! Whose bucket a request lands in. The test's own socket plays the proxy.

use redis_layers::rate_limit::{Quota, RateLimitLayer};
use redis_layers::{ClientIp, Key};

use super::site;
use crate::support::Backend;

const LIST: &str = "X-Forwarded-For";

fn behind_proxies(header: &str) -> ClientIp {
    let trusting = ClientIp::new().trust_networks(["127.0.0.1", "10.0.0.0/8"]);
    trusting.unwrap().header(header).unwrap()
}

/// Sends each request, a list of header lines, and asserts that all were counted under `bucket`.
async fn assert_one_bucket(finder: ClientIp, header: &str, requests: &[&[&str]], bucket: &str) {
    let redis = Backend::shared().connect().await;
    let layer = RateLimitLayer::new(
        &redis,
        "api",
        Quota::per_day(99),
        Key::client_ip_with(finder),
    );
    let site = site(layer.clone()).await;
    for (lines, left) in requests.iter().zip((0..99).rev()) {
        let call = (lines.iter()).fold(site.get("/"), |call, line| call.header(header, line));
        assert_eq!(call.send().await.status, 200);
        assert_eq!(
            super::remaining(layer.limiter(), bucket).await,
            left,
            "{lines:?}"
        );
    }
}

#[tokio::test]
async fn addresses_are_read_as_proxies_write_them() {
    let lists: &[&[&str]] = &[
        &["203.0.113.7"],
        &["203.0.113.7:51234"],
        &["198.51.100.1,203.0.113.7 ,\t10.0.0.2,"],
        &["198.51.100.1", "203.0.113.7", "10.0.0.2:80"],
    ];
    assert_one_bucket(behind_proxies(LIST), LIST, lists, "203.0.113.7").await;
    let forwarded: &[&[&str]] = &[
        &[r#"for="[2001:db8::1]:443""#],
        &[r#"for=198.51.100.1, proto=https; For="[2001:db8::1]";by=10.0.0.9"#],
        &[r#"for="[2001:db8::1]:_port""#, "for=10.0.0.2"],
    ];
    assert_one_bucket(
        behind_proxies("Forwarded"),
        "forwarded",
        forwarded,
        "2001:db8::/64",
    )
    .await;
    let named = "CF-Connecting-IP";
    assert_one_bucket(
        behind_proxies(named),
        named,
        &[&["203.0.113.7"]],
        "203.0.113.7",
    )
    .await;
    let two_hops: &[&[&str]] = &[&["198.51.100.1, 203.0.113.7, 192.0.2.1"]];
    assert_one_bucket(ClientIp::new().trust_hops(2), LIST, two_hops, "203.0.113.7").await;
}

#[tokio::test]
async fn nothing_a_client_sends_earns_a_fresh_bucket() {
    let claims: &[&[&str]] = &[&["198.51.100.1"], &["198.51.100.2"], &[]];
    let elsewhere = ClientIp::new().trust_networks(["10.0.0.0/8"]).unwrap();
    for finder in [
        ClientIp::new().trust_hops(0),
        elsewhere,
        behind_proxies("X-Real-IP"),
    ] {
        assert_one_bucket(finder, LIST, claims, "127.0.0.1").await;
    }
    let prepended: &[&[&str]] = &[
        &["198.51.100.1, 203.0.113.7"],
        &["10.0.0.5, 203.0.113.7"],
        &["\"é, 203.0.113.7"],
        &["unknown", "203.0.113.7"],
    ];
    assert_one_bucket(behind_proxies(LIST), LIST, prepended, "203.0.113.7").await;
    let quoted: &[&[&str]] = &[
        &[r#"for="198.51.100.1, for=203.0.113.7"#],
        &[r#"for=203.0.113.7;host="x,for=198.51.100.1""#],
        &[r#"host="x;for=198.51.100.1;";for=203.0.113.7"#],
    ];
    assert_one_bucket(
        behind_proxies("forwarded"),
        "forwarded",
        quoted,
        "203.0.113.7",
    )
    .await;
    let unreadable: &[&[&str]] = &[&["198.51.100.1, unknown"], &["198.51.100.2, 1.2.3"]];
    assert_one_bucket(behind_proxies(LIST), LIST, unreadable, "127.0.0.1").await;
}

#[tokio::test]
async fn one_client_is_one_bucket_however_it_is_spelled() {
    let v4: &[&[&str]] = &[
        &["203.0.113.7"],
        &["::ffff:203.0.113.7"],
        &["[::FFFF:cb00:7107]:80"],
        &["64:ff9b::203.0.113.7"],
    ];
    assert_one_bucket(behind_proxies(LIST), LIST, v4, "203.0.113.7").await;
    let v6: &[&[&str]] = &[
        &["2001:db8::1"],
        &["2001:0DB8:0000:0000:0000:0000:0000:0001"],
        &["[2001:db8::1%eth0]:443"],
        &["2001:db8:0:0:a:b:c:d:51234"],
        &["2001:db8::ffff:ffff:ffff:ffff"],
    ];
    assert_one_bucket(behind_proxies(LIST), LIST, v6, "2001:db8::/64").await;
    let next_door: &[&[&str]] = &[&["2001:db8:0:1::1"]];
    assert_one_bucket(behind_proxies(LIST), LIST, next_door, "2001:db8:0:1::/64").await;
    let wider = behind_proxies(LIST).ipv6_prefix(48).unwrap();
    assert_one_bucket(wider, LIST, next_door, "2001:db8::/48").await;
}
