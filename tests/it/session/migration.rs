//! Moving from tower-sessions and axum-login to `SessionLayer`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use redis_layers::session::{CurrentUser, Migration, Session, SessionLayer, Sessions, SignIn};
use redis_layers::{BoxError, ErrorKind};
use serde_json::{Value, json};
use tokio::sync::Barrier;
use tower_sessions::session::Record;
use tower_sessions::{SessionManagerLayer, SessionStore};

use super::rig::*;
use super::tower::{old_login, old_site, old_user, record, store};
use crate::support::{Admin, Backend, Site, eventually, join_all};

type Converted = (Option<SignIn>, HashMap<String, Value>);

pub(crate) async fn convert(mut record: Record) -> Result<Converted, BoxError> {
    let login = record.data.remove("axum-login.data").unwrap_or_default();
    let sign_in = match login["user_id"].as_str() {
        Some("unknowable") => return Err("the database is down".into()),
        Some("banned") => return Ok((None, HashMap::new())),
        user => user.map(|user| SignIn::new(user).label("imported")),
    };
    Ok((sign_in, record.data))
}

async fn migrating(backend: &Backend, keeps: bool) -> SessionLayer {
    let migration = Migration::new(store(backend).await, convert).keep_old_sessions(keeps);
    SessionLayer::new(&backend.connect().await).migrate_from(migration)
}

/// The old application, and two instances of the new one.
async fn deploy(keeps: bool) -> (Backend, Site, SessionLayer, SessionLayer) {
    let backend = Backend::shared();
    let old = old_site(store(&backend).await).await;
    let (a, b) = (
        migrating(&backend, keeps).await,
        migrating(&backend, keeps).await,
    );
    (backend, old, a, b)
}

async fn stored(backend: &Backend, data: Value) -> String {
    let mut record = record(data);
    store(backend).await.create(&mut record).await.unwrap();
    format!("id={}", record.id)
}

#[tokio::test]
async fn parallel_first_requests_all_stay_signed_in_to_one_session() {
    let (_backend, old, a, b) = deploy(false).await;
    for _ in 0..5 {
        let cookie = old_login(&old, "ann").await;
        let count = async |it: &Session| (it.user().await, it.increment("requests", 1).await);
        let requests = (0..16).map(|number| visit([&a, &b][number % 2], &cookie, count));
        let (mut counts, mut cookies) = (BTreeSet::new(), BTreeSet::new());
        for ((user, count), reply) in join_all(requests).await {
            assert_eq!(
                (user.unwrap().as_deref(), reply.status.as_u16()),
                (Some("ann"), 200)
            );
            counts.insert(count.unwrap());
            cookies.insert(reply.cookie().unwrap());
        }
        assert_eq!((counts.len(), cookies.len()), (16, 1));
        let new_cookie = cookies.pop_first().unwrap();
        assert_eq!(names(&a, &new_cookie).await, ["cart", "requests"]);
        assert_eq!(old_user(&old, &cookie).await, None);
        // A browser that missed every response is not logged out either.
        assert_eq!(user(&b, &cookie).await.unwrap(), "ann");
    }
    let listed = b.sessions().list("ann").await.unwrap();
    assert_eq!((listed.len(), listed[0].label()), (5, Some("imported")));
}

#[tokio::test]
async fn an_old_cookie_does_not_outlast_the_session_that_it_became() {
    for keeps in [false, true] {
        let (backend, old, a, b) = deploy(keeps).await;
        for end in ["logout", "revoke", "sign-in", "rotation", "revoke all"] {
            let cookie = old_login(&old, "ann").await;
            let (id, _) = visit(&a, &cookie, async |it| it.public_id().await).await;
            let id = id.unwrap().unwrap();
            let key = format!("{}:session1:session:{{{id}}}", backend.prefix());
            match end {
                "logout" => assert_eq!(max_age(&log_out(&b, &cookie).await), Some(0)),
                "revoke" => assert!(b.sessions().revoke("ann", &id).await.unwrap()),
                "revoke all" => assert!(b.sessions().revoke_all("ann").await.unwrap() > 0),
                "sign-in" => assert!(user(&a, &sign_in(&b, &cookie, "bob").await).await.is_some()),
                _ => {
                    let rotated = rotate(&b, &cookie).await.cookie().unwrap();
                    assert_eq!(user(&a, &rotated).await.unwrap(), "ann");
                }
            }
            // As if a month had passed.
            if backend.query::<i64>(("TTL", &key)) < 30 * 24 * 3600 {
                backend.run(("DEL", &key));
            }
            assert_eq!(user(&a, &cookie).await, None, "{end}, {keeps}");
            assert_eq!(old_user(&old, &cookie).await, None, "{end}, {keeps}");
        }
    }
}

#[tokio::test]
async fn a_revocation_bars_old_cookies_that_have_not_come_yet() {
    let (backend, old, a, b) = deploy(false).await;
    let elsewhere = Sessions::new(&backend.connect().await, "session");
    let [ann, bob, phone, stolen, eve] = <[String; 5]>::try_from(
        join_all(["ann", "bob", "cy", "cy", "eve"].map(|it| old_login(&old, it))).await,
    )
    .unwrap();
    a.sessions().revoke_all("ann").await.unwrap();
    visit(&a, &phone, async |it| it.revoke_others().await.unwrap()).await;
    eventually("the migration is announced", async || {
        backend.keys().iter().any(|key| key.ends_with(":migrating"))
    })
    .await;
    elsewhere.revoke_all("bob").await.unwrap();

    assert_eq!(
        user(&b, &sign_in(&a, "", "ann").await).await.unwrap(),
        "ann"
    );
    for barred in [ann, bob, stolen] {
        let (names, reply) = visit(&b, &barred, async |it| it.names().await.unwrap()).await;
        assert_eq!(
            (names.len(), reply.status.as_u16(), reply.cookie()),
            (0, 200, None)
        );
        assert_eq!(user(&a, &barred).await, None);
    }
    assert_eq!(user(&b, &phone).await.unwrap(), "cy");
    assert_eq!(user(&b, &eve).await.unwrap(), "eve");
    for key in backend.keys() {
        assert!(backend.query::<i64>(("TTL", &key)) > 0, "{key}");
    }
}

#[tokio::test]
async fn old_cookies_are_barred_although_redis_is_out_of_memory() {
    let backend = Backend::private().patient();
    let cookie = stored(&backend, json!({ "axum-login.data": { "user_id": "ann" } })).await;
    let layer = migrating(&backend, false).await;
    backend.run(("CONFIG", "SET", "maxmemory", 1));
    layer.sessions().revoke_all("ann").await.unwrap();
    backend.run(("CONFIG", "SET", "maxmemory", 0));
    assert_eq!(user(&layer, &cookie).await, None);
}

#[tokio::test]
async fn a_revocation_that_crosses_an_import_is_final() {
    let (backend, old, a, b) = deploy(false).await;
    let meeting = Arc::new(Barrier::new(2));
    let in_convert = Arc::clone(&meeting);
    let slow = Migration::new(store(&backend).await, move |record| {
        let meeting = Arc::clone(&in_convert);
        async move {
            meeting.wait().await;
            convert(record).await
        }
    });
    let slow = a.clone().migrate_from(slow);
    for round in 0..20 {
        let name = format!("user{round}");
        let cookie = old_login(&old, &name).await;
        let revoke = async {
            meeting.wait().await;
            // Each read lets the import take about one more step first.
            for _ in 0..round % 10 {
                b.sessions().list("nobody").await.unwrap();
            }
            b.sessions().revoke_all(&name).await.unwrap();
        };
        let ((_, reply), ()) =
            tokio::join!(visit(&slow, &cookie, async |it| it.user().await), revoke);
        for cookie in reply.cookie().into_iter().chain([cookie]) {
            assert_eq!(user(&a, &cookie).await, None, "round {round}");
        }
    }
}

#[tokio::test]
async fn a_rolling_deploy_keeps_users_signed_in_on_both_sides() {
    let (backend, old, a, b) = deploy(true).await;
    let (stays, leaves) = (old_login(&old, "ann").await, old_login(&old, "bob").await);
    for (cookie, name) in [(&stays, "ann"), (&leaves, "bob")] {
        let reply = put(
            &a.clone().renewal_interval(Duration::ZERO),
            cookie,
            "new",
            1,
        )
        .await;
        assert_eq!((reply.status.as_u16(), reply.cookie()), (200, None));
        assert_eq!(old_user(&old, cookie).await.unwrap(), name);
        assert_eq!(user(&b, cookie).await.unwrap(), name);
    }
    old.post("/logout").header("cookie", &leaves).send().await;
    assert_eq!(user(&a, &leaves).await, None);

    // axum-login keeps the ID when one user logs in after another.
    let shared = old_login(&old, "cy").await;
    assert_eq!(user(&a, &shared).await.unwrap(), "cy");
    old.post("/login/dee")
        .header("cookie", &shared)
        .send()
        .await;
    assert_eq!(user(&a, &shared).await, None);

    let next_deploy = migrating(&backend, false).await;
    assert_eq!(user(&next_deploy, &leaves).await, None);
    let (_, reply) = visit(&next_deploy, &stays, async |it| it.user().await).await;
    let last_deploy = SessionLayer::new(&backend.connect().await);
    assert_eq!(
        names(&last_deploy, &reply.cookie().unwrap()).await,
        ["cart", "new"]
    );
    assert_eq!(user(&a, &stays).await.unwrap(), "ann");
}

#[tokio::test]
async fn a_logout_also_ends_an_old_session_that_the_browser_still_has() {
    let (_backend, old, a, b) = deploy(false).await;
    for was_moved in [false, true] {
        let (own, cookie) = (sign_in(&a, "", "ann").await, old_login(&old, "bob").await);
        if was_moved {
            user(&a, &cookie).await.unwrap();
        }
        let both = format!("{cookie}; {own}");
        assert_eq!(user(&b, &both).await.unwrap(), "ann");
        assert_eq!(log_out(&b, &both).await.status, 200);
        assert_eq!(user(&a, &cookie).await, None);
    }
}

#[tokio::test]
async fn odd_old_sessions_lock_nobody_out() {
    let (backend, old, a, _) = deploy(false).await;
    let cart = stored(&backend, json!({ "cart": 1, "huge": "-".repeat(70_000) })).await;
    let spelled = format!("id=junk; other=1;  {} ", cart.replace('=', "=\"") + "\"");
    assert_eq!(names(&a, &spelled).await, ["cart", "huge"]);
    assert_eq!(put(&a, &cart, "more", 1).await.status, 413);
    assert_eq!(
        user(&a, &sign_in(&a, &cart, "bob").await).await.unwrap(),
        "bob"
    );

    let junk = stored(&backend, json!({})).await;
    backend.run((
        "SET",
        junk.replace("id=", &format!("{}:", backend.prefix())),
        "junk",
    ));
    let banned = old_login(&old, "banned").await;
    for cookie in [&junk, &banned, "id=AAAAAAAAAAAAAAAAAAAAAA", "id=short"] {
        assert!(names(&a, cookie).await.is_empty());
        assert_eq!(
            user(&a, &sign_in(&a, cookie, "ann").await).await.unwrap(),
            "ann"
        );
    }

    let unknowable = old_login(&old, "unknowable").await;
    let (_, reply) = visit(&a, &unknowable, async |it| it.user().await).await;
    assert_eq!((reply.status.as_u16(), reply.cookie()), (500, None));
    assert!(old_user(&old, &unknowable).await.is_some());

    let capped = a.max_sessions_per_user(1);
    sign_in(&capped, "", "eve").await;
    assert_eq!(user(&capped, &old_login(&old, "eve").await).await, None);
}

#[tokio::test]
async fn the_old_id_can_come_from_the_old_layer_or_a_cookie_of_any_name() {
    let backend = Backend::shared();
    let (redis, old_store) = (backend.connect().await, store(&backend).await);
    let migration = Migration::new(old_store.clone(), convert);
    let layer = |migration: Migration| SessionLayer::new(&redis).migrate_from(migration);
    let data = json!({ "axum-login.data": { "user_id": "ann" } });

    let cookie = stored(&backend, data.clone()).await;
    let renamed = layer(migration.clone().cookie_name("sid"));
    assert_eq!(user(&renamed, &cookie).await, None);
    assert_eq!(user(&renamed, &format!("s{cookie}")).await.unwrap(), "ann");

    let app = Router::new()
        .route("/", get(async |user: CurrentUser| user.into_id()))
        .layer(layer(migration.clone()))
        .layer(SessionManagerLayer::new(old_store).with_name("sid"));
    let (site, cookie) = (Site::axum(app).await, stored(&backend, data).await);
    let reply = site
        .get("/")
        .header("cookie", format!("s{cookie}"))
        .send()
        .await;
    assert_eq!(reply.text(), "ann");

    let clashing = migration.clone().cookie_name("__Host-session");
    for wrong in [
        migration.cookie_name("a b"),
        clashing.keep_old_sessions(true),
    ] {
        assert_eq!(
            layer(wrong).validate().unwrap_err().kind(),
            ErrorKind::Config
        );
    }
}

#[tokio::test]
async fn a_conversion_can_revoke() {
    let backend = Backend::shared();
    let layer = SessionLayer::new(&backend.connect().await);
    let (sessions, elsewhere) = (layer.sessions(), sign_in(&layer, "", "ann").await);
    let ban = move |_| {
        let sessions = sessions.clone();
        async move {
            sessions.revoke_all("ann").await?;
            Ok((None, HashMap::new()))
        }
    };
    let layer = layer.migrate_from(Migration::new(store(&backend).await, ban));
    let me = get(async |user: CurrentUser| user.into_id());
    let site = Site::axum(Router::new().route("/", me).layer(layer.clone())).await;
    let old = stored(&backend, json!({ "user": "ann" })).await;
    assert_eq!(site.get("/").header("cookie", old).send().await.status, 401);
    assert_eq!(user(&layer, &elsewhere).await, None);
}
