//! Schemes, URLs and headers as clients and servers really write them.

use redis_layers::cache::LocalTier;

use super::rig::{Rig, status};

#[tokio::test]
async fn every_spelling_of_a_url_invalidates_every_other() {
    let rig = Rig::with(|layer| layer.local_tier(LocalTier::new(1 << 20))).await;
    let families: [(&[&str], &[&str]); 3] = [
        (
            &[
                "/menu?a=1&q=caf%C3%A9+x",
                "/menu?q=caf%c3%a9%20x&a=1",
                "/%6Denu?%61=%31&&q=caf%C3%A9+x&",
            ],
            &[
                "/menu?q=café x&a=1",
                "HTTPS://bücher.test:443/x/../menu?a=1&q=café+x#top",
            ],
        ),
        (
            &["/list", "/list?", "/x/%2E%2E/list", "/./list?&"],
            &["http://site.test/list#a?b"],
        ),
        (
            &["/a%20b/caf%C3%A9?x", "/a%20b/caf%c3%a9?x="],
            &["/a b/café?x"],
        ),
    ];
    let others = [
        "/menu",
        "/menu?a=1&q=caf%C3%A9%2Bx",
        "/menu?a=1%26q=caf%C3%A9+x",
        "/list/",
    ];
    for other in others {
        rig.a.ask(other).await;
    }
    for (sent, typed) in families {
        for url in sent {
            assert!(!rig.a.hits(url).await, "{url} has an entry of its own");
        }
        for purged in sent.iter().chain(typed) {
            rig.a.cache.invalidate_url(purged).await.unwrap();
            for url in sent {
                assert_eq!(
                    [rig.a.hits(url).await, rig.a.hits(url).await],
                    [false, true],
                    "{purged} and {url}"
                );
            }
        }
        for written in sent {
            for write in [
                format!("PUT {written}"),
                format!("POST /new | > location: //Site.test:80{written}"),
            ] {
                rig.a.ask(&write).await;
                for url in sent {
                    assert!(!rig.a.hits(url).await, "{write} and {url}");
                }
            }
        }
    }
    for other in others {
        assert!(rig.a.hits(other).await, "{other}");
    }
}

#[tokio::test]
async fn another_spelling_beats_a_response_that_is_being_made() {
    let rig = Rig::new().await;
    let slow = rig.a.spawn("/menu?q=a%20b | x-hold: 1");
    rig.origin.until_called(1).await;
    rig.b.cache.invalidate_url("/menu?q=a+b").await.unwrap();
    rig.origin.release();
    slow.await.unwrap();
    assert!(!rig.b.hits("/menu?q=a%20b").await);
}

#[tokio::test]
async fn a_redirect_to_https_is_not_given_to_https() {
    let rig = Rig::new().await;
    let redirect = "x-status: 301 | > location: https://site.test/ | > cache-control: max-age=600";
    for (plain, secure) in [
        ("http://site.test/", "https://site.test/"),
        (
            "/ | x-forwarded-proto: http",
            "/ | x-forwarded-proto: https",
        ),
        (
            "/ | x-forwarded-proto: https, http",
            "/ | x-forwarded-proto: https",
        ),
        ("/ | x-forwarded-ssl: off", "/ | x-forwarded-ssl: on"),
        (
            "/ | forwarded: for=1.1.1.1;proto=http",
            "/ | forwarded: for=1.1.1.1;proto=https",
        ),
        (
            "/ | forwarded: proto=https;a=\", proto=http",
            "/ | forwarded: proto=https",
        ),
    ] {
        rig.a.cache.invalidate_url("/").await.unwrap();
        rig.a.ask(&format!("{plain} | {redirect}")).await;
        assert_eq!(rig.b.ask(secure).await.status, 200, "{secure}");
        assert_eq!(rig.b.ask(plain).await.status, 301, "{plain}");
        assert!(rig.b.hits(secure).await);
    }
    assert!(
        rig.a
            .hits("/ | forwarded: for=2.2.2.2; Proto=\"HTTPS\"")
            .await
    );
}

#[tokio::test]
async fn an_upgrade_that_is_only_offered_is_cached() {
    let rig = Rig::new().await;
    let java = "/ | connection: Upgrade, HTTP2-Settings | upgrade: h2c | content-length: 0";
    assert_eq!(status(&rig.a.ask(java).await), "fwd=uri-miss; stored");
    for request in [java, "/", "/ | upgrade: TLS/1.2, H2C"] {
        assert!(rig.b.hits(request).await, "{request}");
    }
    assert!(!rig.b.hits("/ | upgrade: h2c, websocket").await);
}

#[tokio::test]
async fn a_prohibition_counts_however_it_is_punctuated() {
    let rig = Rig::with(|layer| layer.targeted_field("cloudflare-cdn-cache-control")).await;
    for lines in [
        "> cache-control: private; max-age=60",
        "> cache-control: no-store;",
        "> cache-control: max-age=60 private",
        "> cache-control: private | > cloudflare-cdn-cache-control: max-age=60",
    ] {
        let request = format!("/ | {lines}");
        rig.a.ask(&request).await;
        assert!(!rig.b.hits(&request).await, "{lines}");
    }
}
