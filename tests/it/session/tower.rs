//! `TowerSessionStore`, under the real axum-login.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::extract::Path;
use axum::routing::{get, post};
use axum_login::{AuthManagerLayerBuilder, AuthSession, AuthUser, AuthnBackend, login_required};
use redis_layers::Redis;
use redis_layers::session::TowerSessionStore;
use tower_sessions::cookie::time::{Duration, OffsetDateTime};
use tower_sessions::session::{Id, Record};
use tower_sessions::session_store::Error;
use tower_sessions::{Session, SessionManagerLayer, SessionStore};

use crate::support::{Admin, Backend, Log, Site, TestSentinel};

#[derive(Clone, Debug)]
struct User(String);

impl AuthUser for User {
    type Id = String;

    fn id(&self) -> String {
        self.0.clone()
    }

    fn session_auth_hash(&self) -> &[u8] {
        b"hash"
    }
}

#[derive(Clone)]
struct Users;

impl AuthnBackend for Users {
    type User = User;
    type Credentials = String;
    type Error = Infallible;

    async fn authenticate(&self, name: String) -> Result<Option<User>, Infallible> {
        Ok(Some(User(name)))
    }

    async fn get_user(&self, id: &String) -> Result<Option<User>, Infallible> {
        Ok(Some(User(id.clone())))
    }
}

/// Its keys are among those of the backend.
pub(crate) async fn store(backend: &Backend) -> TowerSessionStore {
    TowerSessionStore::new(&backend.connect().await).key_prefix(&format!("{}:", backend.prefix()))
}

/// An application that uses axum-login.
pub(crate) async fn old_site(store: TowerSessionStore) -> Site {
    let log_in = async |auth: AuthSession<Users>, session: Session, Path(name): Path<String>| {
        let user = auth.authenticate(name).await.unwrap().unwrap();
        auth.login(&user).await.unwrap();
        session.insert("cart", ["fig"]).await.unwrap();
    };
    let log_out = async |auth: AuthSession<Users>| drop(auth.logout().await.unwrap());
    let me = async |auth: AuthSession<Users>| auth.user().await.unwrap().0;
    let app = Router::new()
        .route("/me", get(me))
        .route_layer(login_required!(Users))
        .route("/login/{name}", post(log_in))
        .route("/logout", post(log_out));
    let layer = AuthManagerLayerBuilder::new(Users, SessionManagerLayer::new(store));
    Site::axum(app.layer(layer.build())).await
}

pub(crate) async fn old_login(site: &Site, name: &str) -> String {
    let reply = site.post(&format!("/login/{name}")).send().await;
    reply.cookie().unwrap()
}

pub(crate) async fn old_user(site: &Site, cookie: &str) -> Option<String> {
    let reply = site.get("/me").header("cookie", cookie).send().await;
    assert!([200, 401].contains(&reply.status.as_u16()), "{reply:?}");
    (reply.status == 200).then(|| reply.text().to_owned())
}

pub(crate) fn record(data: serde_json::Value) -> Record {
    Record {
        id: Id::default(),
        data: serde_json::from_value::<HashMap<_, _>>(data).unwrap(),
        expiry_date: OffsetDateTime::now_utc() + Duration::hours(1),
    }
}

async fn log_in_and_out(a: TowerSessionStore, b: TowerSessionStore) {
    let (a, b) = (old_site(a).await, old_site(b).await);
    // Enough sessions to reach every master of a Cluster.
    for name in (0..12).map(|number| format!("user{number}")) {
        let cookie = old_login(&a, &name).await;
        assert_eq!(old_user(&b, &cookie).await, Some(name));
        b.post("/logout").header("cookie", &cookie).send().await;
        assert_eq!(old_user(&a, &cookie).await, None);
    }
}

#[tokio::test]
async fn axum_login_works_across_instances() {
    let backend = Backend::shared();
    log_in_and_out(store(&backend).await, store(&backend).await).await;
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn axum_login_works_through_a_sentinel_and_on_a_lent_pool() {
    let sentinel = TestSentinel::start();
    let manager = bb8_redis::RedisConnectionManager::new(sentinel.master.url()).unwrap();
    let pool = bb8::Pool::builder().build(manager).await.unwrap();
    let lent = Redis::builder()
        .timeout(crate::support::PATIENCE)
        .with_pool(pool);
    let lent = TowerSessionStore::new(&lent.unwrap()).key_prefix("rl:");
    log_in_and_out(store(&sentinel.backend().patient()).await, lent).await;
}

#[tokio::test]
async fn a_handle_with_its_own_prefix_must_choose_its_keys() {
    let (log, backend) = (Log::capture(), Backend::shared());
    let undecided = TowerSessionStore::new(&backend.connect().await);
    let line = format!(r#"`.key_prefix("{}:")`"#, backend.prefix());
    let mistake = undecided.clone().validate().unwrap_err();
    assert!(mistake.to_string().contains(&line), "{mistake}");
    let site = old_site(undecided.clone()).await;
    undecided
        .create(&mut record(serde_json::json!({})))
        .await
        .unwrap_err();
    assert!(log.count(&line) > 0);

    let usual = backend.builder().prefix("rl").connect(backend.url()).await;
    let usual = old_site(TowerSessionStore::new(&usual.unwrap())).await;
    let cookie = old_login(&usual, "ann").await;
    let asking = site.get("/me").header("cookie", &cookie);
    assert_eq!(asking.send().await.status, 500);
    let apart = old_site(store(&backend).await).await;
    assert_eq!(old_user(&apart, &cookie).await, None);
    let shared = old_site(undecided.key_prefix("").validate().unwrap()).await;
    assert_eq!(old_user(&shared, &cookie).await.unwrap(), "ann");
}

#[tokio::test]
async fn a_slow_request_does_not_undo_a_logout() {
    let backend = Backend::shared();
    let site = old_site(store(&backend).await).await;
    let cookie = old_login(&site, "ann").await;
    let id = cookie.strip_prefix("id=").unwrap().parse().ok();
    let slow = Session::new(id, Arc::new(store(&backend).await), None);
    assert!(slow.get_value("axum-login.data").await.unwrap().is_some());
    slow.insert("late", 1).await.unwrap();

    site.post("/logout").header("cookie", &cookie).send().await;
    slow.save().await.unwrap();
    assert_eq!(old_user(&site, &cookie).await, None);
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn collisions_expiry_sizes_and_junk_are_handled() {
    let backend = Backend::shared();
    let store = store(&backend).await;
    let mut first = record(serde_json::json!({ "a": 1 }));
    store.create(&mut first).await.unwrap();
    let mut second = Record {
        id: first.id,
        ..record(serde_json::json!({ "b": 2 }))
    };
    store.create(&mut second).await.unwrap();
    assert_eq!(store.load(&first.id).await.unwrap().unwrap(), first);
    assert_eq!(store.load(&second.id).await.unwrap().unwrap(), second);

    second.expiry_date = OffsetDateTime::UNIX_EPOCH - Duration::days(1);
    store.save(&second).await.unwrap();
    assert_eq!(store.load(&second.id).await.unwrap(), None);

    first
        .data
        .insert("large".into(), "-".repeat(1 << 20).into());
    let refused = store.save(&first).await;
    assert!(matches!(refused, Err(Error::Encode(text)) if text.contains("the limit is 1048576")));

    backend.run(("SET", format!("{}:{}", backend.prefix(), first.id), "junk"));
    assert!(matches!(store.load(&first.id).await, Err(Error::Decode(_))));
}
