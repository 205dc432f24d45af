//! A session that names its cookie, the side cookie, and the handover in a stored response.

use std::convert::Infallible;

use http::{Request, Response};
use redis_layers::session::SessionCookie;
use tower::{Layer, ServiceExt, service_fn};

use crate::session::rig::*;
use crate::support::{Admin, Backend};

const ID: &str = "locator-locator-locasecret_secret_secret_secret_";
const PUBLIC_ID: &str = "Tf4xwVREFYjKU7zmgHfBHhZYw-SZzIfq";
const HANDOVER: &str = "locator-locator-loca 1:slX_cJ13HI2F5FmCBX4wITdLQAOZ3xFM";

const GUEST: [(&str, &str); 5] = [
    ("s", "1:slX_cJ13HI2F5FmCBX4wITdLQAOZ3xFM"),
    ("t", "1700000000000000 4000000000000000 0"),
    ("c", "__Host-session"),
    ("n", "11"),
    (":cart", r#"["fig"]"#),
];

fn store(backend: &Backend) -> String {
    let key = format!("{}:session1:session:{{{PUBLIC_ID}}}", backend.prefix());
    backend.run(("HSET", &key, &GUEST[..]));
    backend.run(("EXPIRE", &key, 9000));
    key
}

#[tokio::test]
async fn a_session_opens_in_its_cookie_or_in_any_if_it_names_none() {
    let (backend, shop, admin) = replicas(|layer| layer).await;
    let (admin, key) = (
        admin.cookie(SessionCookie::new().name("admin")),
        store(&backend),
    );
    for name in ["__Host-session", "__Host-session.cross-site"] {
        assert_eq!(names(&shop, &format!("{name}={ID}")).await, ["cart"]);
    }
    let pasted = format!("admin={ID}");
    assert!(names(&admin, &pasted).await.is_empty());
    backend.run(("HDEL", &key, "c"));
    assert_eq!(names(&admin, &pasted).await, ["cart"]);
    rotate(&admin, &pasted).await;
    assert_eq!(backend.query::<String>(("HGET", &key, "c")), "admin");
}

#[cfg(feature = "idempotency")]
#[tokio::test]
async fn a_stored_handover_gives_the_session() {
    let (backend, layer, _) = replicas(|layer| layer).await;
    store(&backend);
    let replay = service_fn(async |_: Request<()>| {
        let response = Response::builder().header("session-handover", HANDOVER);
        Ok::<_, Infallible>(response.body(String::new()).unwrap())
    });
    let response = layer.layer(replay).oneshot(Request::new(())).await.unwrap();
    let cookie = response.headers()["set-cookie"].to_str().unwrap();
    assert_eq!(names(&layer, cookie).await, ["cart"]);
}
