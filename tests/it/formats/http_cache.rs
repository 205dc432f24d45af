//! Cached responses.

use crate::http_cache::rig::{Rig, status};
use crate::support::{Admin, Backend};

const BASE: &str = "rl:http1:pages:{0}";

/// Stored at 1,700,000,000,000 ms, and fresh and kept for 2⁴² ms.
const TIMES: &[u8] = b"\x42\x78\xbc\xfe\x56\x80\0\0\x42\x90\0\0\0\0\0\0\x42\x90\0\0\0\0\0\0";

/// For everyone, with a lifetime of 2⁴² ms and the tag `t`: 200, `a: b`, and the body `page`.
const RESPONSE: &[u8] =
    b"\x01\x02\0\0\x80\x80\x80\x80\x80\x80\x01\0\0\x01\x01t\x01\xc8\x01\x01\x01a\x01b\0page";

/// For everyone who sends `x-lang: de`.
const GERMAN: &[u8] = b"px-lang:tT47QaHGlLiQ25dYBJGpA1EkSbEQjq4b";

fn put(backend: &Backend, path: &str, partition: &str, label: &[u8], value: &[u8]) {
    let stamp = format!(":k:{path}");
    let stamps = [&[stamp.len() as u8], stamp.as_bytes(), b"\x05stamp"].concat();
    let entry = [
        b"\x05epoch\x01",
        TIMES,
        &(label.len() as u16).to_be_bytes(),
        label,
        &(stamps.len() as u16).to_be_bytes(),
        &stamps,
        &(value.len() as u32).to_be_bytes(),
        value,
    ];
    backend.run(("SET", BASE, "epoch"));
    backend.run(("SET", format!("{BASE}{stamp}"), "stamp"));
    backend.run((
        "SET",
        format!("{BASE}:e:{path}:{partition}"),
        entry.concat(),
    ));
}

#[tokio::test]
async fn responses_of_format_1() {
    let rig = Rig::on(Backend::private().patient(), |layer| layer).await;
    put(&rig.backend, "/plain?a=1", "site.test", b"p", RESPONSE);
    put(&rig.backend, "/7", "site.test%0Ap%03/07", b"p", RESPONSE);
    put(&rig.backend, "/varied", "site.test", GERMAN, RESPONSE);
    put(&rig.backend, "/pass", "site.test", b"c", b"\0");
    for request in ["/plain?a=1 | cookie: id=1", "/07", "/varied | x-lang: de"] {
        let hit = rig.a.ask(request).await;
        assert_eq!(
            (hit.status.as_u16(), hit.text()),
            (200, "page"),
            "{request}"
        );
        assert_eq!(hit.header("a").unwrap(), "b");
    }
    assert!(!rig.a.hits("/varied | x-lang: fr").await);
    assert!(!rig.a.hits("/7").await);
    let passed = rig
        .a
        .ask("/pass | cookie: id=1 | > cache-control: public")
        .await;
    assert_eq!(status(&passed), "fwd=uri-miss");
    rig.a.cache.invalidate_url("/plain?a=1").await.unwrap();
    assert!(!rig.a.hits("/plain?a=1").await);
}

#[tokio::test]
async fn a_later_format_is_a_miss_and_its_keys_survive() {
    let rig = Rig::on(Backend::private().patient(), |layer| layer).await;
    put(&rig.backend, "/", "site.test", b"p", b"\x02later");
    let later = "rl:http2:pages:{0}:e:/:site.test";
    rig.backend.run(("SET", later, "later"));
    assert_eq!(rig.a.text("/").await, "call 1");
    rig.a.cache.clear().await.unwrap();
    assert_eq!(rig.backend.query::<String>(("GET", later)), "later");
}

#[tokio::test]
async fn a_response_to_a_search() {
    use crate::http_cache::rig::{Origin, layer};
    use crate::support::Site;

    let backend = Backend::private().patient();
    let partition = "site.test%0Am%04POST%0Ab%20qfdNHsNuvesto_blhoCQzSotILPcynti%0At%03a/b";
    put(&backend, "/search", partition, b"p", RESPONSE);
    let searches = layer(&backend.connect().await).for_searches();
    let site = Site::axum(Origin::default().router().layer(searches)).await;
    let search = site.post("/search").header("content-type", "a/b");
    assert_eq!(search.body("tea").send().await.text(), "page");
}

/// As [`RESPONSE`], but not public.
const UNSHARED: &[u8] =
    b"\x01\0\0\0\x80\x80\x80\x80\x80\x80\x01\0\0\x01\x01t\x01\xc8\x01\x01\x01a\x01b\0page";

#[tokio::test]
async fn responses_that_are_not_public() {
    let rig = Rig::on(Backend::private().patient(), |layer| layer).await;
    let alices = b"o*:lJG00PIYP8yTX174MRJT-k9foj6BIakI";
    put(&rig.backend, "/me", "site.test", alices, UNSHARED);
    put(&rig.backend, "/plain", "site.test", b"o*:", UNSHARED);
    assert_eq!(rig.a.text("/me | x-api-key: alice").await, "page");
    assert_eq!(rig.a.text("/plain").await, "page");
    assert!(!rig.a.hits("/me").await);
    assert!(!rig.a.hits("/plain | x-api-key: alice").await);

    // Nothing says whose API key these were made for.
    for (path, label) in [("/n", b"n"), ("/a", b"a")] {
        put(&rig.backend, path, "site.test", label, UNSHARED);
        assert!(!rig.a.hits(path).await);
    }
}

#[tokio::test]
async fn a_response_for_a_host_that_a_proxy_reports() {
    let rig = Rig::on(Backend::private().patient(), |layer| layer).await;
    let partition = "site.test%0Ar%1Ax-forwarded-host%3Aacme.test";
    put(&rig.backend, "/", partition, b"p", RESPONSE);
    assert_eq!(rig.a.text("/ | x-forwarded-host: acme.test").await, "page");
}
