//! Entries as literal bytes, which later releases must still open and invalidate.

use super::rig::Rig;
use crate::support::{Admin, Backend};

const BASE: &str = "rl:http1:pages:{0}";

/// Stored at 1,700,000,000,000 ms, and fresh and kept for 2⁴² ms.
const TIMES: &[u8] = b"\x42\x78\xbc\xfe\x56\x80\0\0\x42\x90\0\0\0\0\0\0\x42\x90\0\0\0\0\0\0";

/// Without tags, and with a lifetime of 2⁴² ms: 200 and the body `page`.
const RESPONSE: &[u8] = b"\x01\0\0\0\x80\x80\x80\x80\x80\x80\x01\0\0\0\x01\xc8\x01\0\0page";

/// `key` and `partition` are escaped as in a key's name.
fn put(backend: &Backend, key: &str, partition: &str, label: &[u8], value: &[u8]) {
    let stamp = format!(":k:{key}");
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
    backend.run(("SET", format!("{BASE}:e:{key}:{partition}"), entry.concat()));
}

#[tokio::test]
async fn an_entry_without_a_tag_for_its_url_is_invalidated_by_likely_spellings() {
    let rig = Rig::on(Backend::private().patient(), |layer| layer).await;
    for (sent, purged) in [
        ("/menu?q=caf%C3%A9", "/menu?q=café"),
        ("/menu?q=caf%c3%a9", "/menu?q=caf%c3%a9"),
        ("/menu?z=a%20b&a=1", "/menu?z=a b&a=1"),
        ("/menu?a=1&z=a+b", "/menu?z=a%20b&a=1"),
    ] {
        put(
            &rig.backend,
            &sent.replace('%', "%25"),
            "site.test",
            b"p",
            RESPONSE,
        );
        assert_eq!(rig.a.text(sent).await, "page");
        rig.a.cache.invalidate_url(purged).await.unwrap();
        assert_ne!(rig.a.text(sent).await, "page");
    }
}

#[cfg(feature = "session")]
#[tokio::test]
async fn a_response_that_read_the_session_opens_for_that_user() {
    use redis_layers::session::{Session, SessionLayer};

    use crate::session::rig::sign_in;
    use crate::support::Site;

    let backend = Backend::private().patient();
    let redis = backend.connect().await;
    let sessions = SessionLayer::new(&redis).preload();
    let key = Session::field_key("tenant").or(redis_layers::Key::global());
    let cache = super::rig::layer(&redis).key_by_user(key);
    let router = axum::Router::new()
        .fallback("new")
        .layer((sessions.clone(), cache));
    let site = Site::axum(router).await;
    let value = [b"\x02\x01\x04user", RESPONSE].concat();
    let released = b"n@user:YY4EyUMjH1BDxv_A1AFian50OUZhEG8I";
    let current = b"o@user,*:dXqKxqTSRj2YBoaR7oNwtt-iaLvzObiG";
    for (label, user, expected) in [
        (&released[..], "ann", "new"),
        (current, "ann", "page"),
        (current, "bob", "new"),
    ] {
        put(&backend, "/", "site.test%0Au%082%3Aglobal", label, &value);
        let cookie = sign_in(&sessions, "", user).await;
        assert_eq!(
            site.get("/").header("cookie", cookie).send().await.text(),
            expected
        );
    }
}
