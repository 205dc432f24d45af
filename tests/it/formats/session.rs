//! Sessions, as the first release stored them.

use std::time::{Duration, SystemTime};

use redis_layers::ErrorKind;

use crate::session::rig::*;
use crate::support::{Admin, Backend};

const COOKIE: &str = "__Host-session=locator-locator-locasecret_secret_secret_secret_";
const PREVIOUS_COOKIE: &str = "__Host-session=locator-locator-locabefore_before_before_before_";
const PUBLIC_ID: &str = "Tf4xwVREFYjKU7zmgHfBHhZYw-SZzIfq";
const GRANT: &str = "1700000000000000AAAAAAAAAAAAAAAA1";

const SIGNED_IN: [(&str, &str); 10] = [
    ("s", "1:slX_cJ13HI2F5FmCBX4wITdLQAOZ3xFM"),
    ("p", "1:HIv2CFlAUmjW2ohGUJ8caQUBMSq1DONr"),
    ("r", "1700000000000000"),
    ("t", "1700000000000000 4000000000000000 1"),
    ("u", "ann"),
    ("g", GRANT),
    ("l", "phone"),
    ("n", "22"),
    (":cart", r#"["fig"]"#),
    (":visits", "41000"),
];

fn store(backend: &Backend, fields: &[(&str, &str)]) -> String {
    let key = format!("{}:session1:session:{{{PUBLIC_ID}}}", backend.prefix());
    backend.run(("HSET", &key, fields));
    backend.run(("EXPIRE", &key, 9000));
    let index = format!("{}:session1:session:{{ann}}:user", backend.prefix());
    let member = format!("{GRANT}:{PUBLIC_ID}");
    backend.run(("ZADD", &index, "4000000060000", member));
    backend.run(("ZADD", &index, "4000000060000", "?1700000000000001A2"));
    key
}

#[tokio::test]
async fn a_stored_session_is_read_changed_listed_and_revoked() {
    let (backend, layer, _) = replicas(|layer| layer).await;
    let key = store(&backend, &SIGNED_IN);
    assert_eq!(user(&layer, PREVIOUS_COOKIE).await, None);
    visit(&layer, COOKIE, async |session| {
        assert_eq!(session.user().await.unwrap().unwrap(), "ann");
        assert_eq!(session.get("cart").await.unwrap(), Some(["fig".to_owned()]));
        assert_eq!(session.increment("visits", 1).await.unwrap(), 41001);
        session.insert("a", true).await.unwrap();
    })
    .await;
    let written: Vec<String> = backend.query(("HMGET", &key, ":a", "n"));
    assert_eq!(written, ["true", "27"]);

    let listed = layer.sessions().list("ann").await.unwrap();
    let [info] = &listed[..] else {
        panic!("{listed:?}")
    };
    assert_eq!((info.public_id(), info.label()), (PUBLIC_ID, Some("phone")));
    let signed_in_at = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    assert!(info.is_remembered() && info.signed_in_at() == signed_in_at);
    assert_eq!(layer.sessions().revoke_all("ann").await.unwrap(), 1);
    assert_eq!(user(&layer, COOKIE).await, None);
}

#[tokio::test]
async fn an_ended_session_is_anonymous() {
    let (backend, layer, _) = replicas(|layer| layer).await;
    store(&backend, &[("s", "1:"), ("r", "1700000000000000")]);
    assert_eq!(user(&layer, COOKIE).await, None);
    assert!(layer.sessions().list("ann").await.unwrap().is_empty());
}

#[tokio::test]
async fn a_session_of_a_later_format_survives() {
    let (backend, layer, _) = replicas(|layer| layer).await;
    let key = store(&backend, &[("s", "2:later"), ("u", "ann")]);
    for reply in [
        put(&layer, COOKIE, "a", 1).await,
        log_out(&layer, COOKIE).await,
    ] {
        assert_eq!((reply.status.as_u16(), reply.cookie()), (500, None));
    }
    let refused = layer.sessions().revoke_all("ann").await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::UnknownFormat);
    let fields: Vec<String> = backend.query(("HGETALL", key));
    assert_eq!(fields, ["s", "2:later", "u", "ann"]);
}
