//! Limiters, locks, caches, sessions and boards, all under hostile names.

use std::future::pending;
use std::time::Duration;

use axum::routing::get;
use axum::{Extension, Router};
use redis_layers::cache::Cache;
use redis_layers::http_cache::CacheTags;
use redis_layers::leaderboard::{Leaderboard, Period};
use redis_layers::lock::{Election, Locker, Semaphore};
use redis_layers::rate_limit::RateLimiter;
use redis_layers::session::{SessionCookie, SignIn};
use redis_layers::{CacheLayer, Key, Quota, RateLimitLayer, Session, SessionLayer};
use serde_json::{Value, json};

use super::{Console, HOSTILE, column};
use crate::support::{Admin, Backend, PATIENCE, Site, eventually};

const HOUR: Duration = Duration::from_secs(3600);
const NAME: (&str, &str) = ("name", HOSTILE);

#[tokio::test]
async fn a_blocked_client_is_found_by_the_key_that_it_sends_and_let_in_again() {
    let redis = Backend::shared().connect().await;
    let key = Key::header("x-api-key").hashed().or(Key::client_ip());
    let limiter = RateLimiter::new(&redis, HOSTILE, Quota::per_day(1).block_for(HOUR));
    let layer = RateLimitLayer::from_limiter(limiter.refusal_ttl(Duration::ZERO), key);
    let api = Site::axum(Router::new().route("/", get("ok")).layer(layer)).await;
    let call = async || api.get("/").header("x-api-key", "sk-1").send().await.status;
    assert_eq!([call().await, call().await], [200, 429]);

    let console = Console::new(&redis).await;
    assert_eq!(
        console.page(&[("page", "limiters")]).await["names"][0]["windows"],
        "1d"
    );
    let found = console
        .page(&[("page", "limiter"), NAME, ("key", " sk-1\n")])
        .await;
    assert_eq!(
        column(&found["counters"], "algorithm"),
        json!(["blocked", "token bucket"])
    );
    let stored = found["counters"][0]["key"].as_str().unwrap();
    assert!(
        !console
            .html(&[("page", "limiter"), NAME])
            .await
            .contains(&stored[2..])
    );

    let reset = [("action", "reset"), NAME, ("key", stored)];
    assert_eq!(console.act(&reset).await, (200, "Reset 2 counters.".into()));
    assert_eq!(console.act(&reset).await.0, 404);
    assert_eq!(call().await, 200);
}

#[tokio::test]
async fn locks_show_holders_and_waiters_but_no_token() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let old = format!("{}:lock1:old:{{order:7}}", backend.prefix());
    backend.run((
        "SET",
        old,
        "qYne1Wit6yJlSy0_1.0 1700000000000000",
        "EX",
        600,
    ));
    let (locker, long_key) = (Locker::new(&redis, HOSTILE).label(HOSTILE), "k".repeat(200));
    let guard = locker.try_lock(HOSTILE).await.unwrap();
    let _readers = [
        locker.try_lock_shared(&long_key).await,
        locker.try_lock_shared(&long_key).await,
    ];
    let semaphore = Semaphore::new(&redis, HOSTILE, 3);
    let _permits = semaphore.acquire_many("acme", 3, PATIENCE).await.unwrap();
    let election = Election::new(&redis, HOSTILE).label("web-1");

    let console = Console::new(&redis).await;
    let page = async |pattern| {
        console
            .page(&[("page", "lock"), ("pattern", pattern), NAME])
            .await
    };
    let all_wait = eventually("all wait", async || {
        column(&page("lock").await["keys"], "waiting") == json!([1, 0])
            && page("semaphore").await["keys"][0]["waiting"] == 1
            && page("election").await["leader"][0]["holder"] == "web-1"
    });
    let checks = async {
        all_wait.await;
        let keys = &page("lock").await["keys"];
        assert_eq!(column(keys, "state"), json!(["exclusive", "shared"]));
        assert_eq!(column(keys, "holding"), json!([1, 2]));
        assert_eq!(
            (&keys[0]["holder"], &keys[0]["fence"]),
            (&json!(HOSTILE), &json!(guard.fence()))
        );
        let permits = json!([{ "key": "acme", "permits_in_use": 3, "limit": 3, "waiting": 1 }]);
        assert_eq!(page("semaphore").await["keys"], permits);
    };
    tokio::select! {
        () = checks => {}
        _ = locker.lock(HOSTILE, PATIENCE) => panic!("the lock is held"),
        _ = semaphore.acquire("acme", PATIENCE) => panic!("the permits are held"),
        _ = election.run(|_| pending::<()>()) => panic!("the leader stays"),
    }

    let typed = console
        .page(&[
            ("page", "lock"),
            ("pattern", "lock"),
            NAME,
            ("key", &long_key),
        ])
        .await;
    assert_eq!(typed["holders"].as_array().unwrap().len(), 2);
    let old = [
        ("page", "lock"),
        ("pattern", "lock"),
        ("name", "old"),
        ("key", "order:7 "),
    ];
    assert_eq!(
        console.page(&old).await["holders"][0]["since"],
        "2023-11-14T22:13:20.000Z"
    );
    assert!(!console.html(&old).await.contains("qYne1"));
}

#[tokio::test]
async fn a_typed_cache_is_purged_by_key_and_by_tag() {
    let redis = Backend::shared().connect().await;
    let cache = Cache::<Value>::new(&redis, HOSTILE, HOUR).tags(|_, _| vec![HOSTILE.to_owned()]);
    for key in [HOSTILE, "other"] {
        cache
            .set(key, &json!({ "bio": HOSTILE, "password": "hunter2" }))
            .await
            .unwrap();
    }
    let (console, pattern) = (Console::new(&redis).await, ("pattern", "cache"));
    let page = console
        .page(&[("page", "cache"), pattern, NAME, ("key", HOSTILE)])
        .await;
    let value: Value = serde_json::from_str(page["value"].as_str().unwrap()).unwrap();
    assert_eq!(value, json!({ "bio": HOSTILE, "password": "(hidden)" }));

    assert_eq!(
        console
            .act(&[("action", "purge"), pattern, NAME, ("key", HOSTILE)])
            .await
            .0,
        200
    );
    let kept = async || {
        cache
            .get_many([HOSTILE, "other"])
            .await
            .unwrap()
            .iter()
            .flatten()
            .count()
    };
    assert_eq!(kept().await, 1);
    assert_eq!(
        console
            .act(&[("action", "purge_tag"), pattern, NAME, ("tag", HOSTILE)])
            .await
            .0,
        200
    );
    assert_eq!(kept().await, 0);
}

#[tokio::test]
async fn an_http_cache_is_purged_by_url_and_by_tag_and_hides_its_keys_and_bodies() {
    let redis = Backend::shared().connect().await;
    let layer = CacheLayer::new(&redis, HOSTILE, HOUR).key(Key::header("x-api-key"));
    let handler = async || (Extension(CacheTags::new(["catalog"])), "private text");
    let shop = Site::axum(Router::new().route("/{id}", get(handler)).layer(layer)).await;
    let (console, pattern) = (Console::new(&redis).await, ("pattern", "http_cache"));
    let look_up = async |url| {
        console
            .page(&[("page", "cache"), pattern, NAME, ("key", url)])
            .await
    };
    for url in ["/7?a=1", "/8"] {
        shop.get(url).header("x-api-key", "sk-1").send().await;
        eventually("it is stored", async || {
            look_up(url).await["entries"][0]["status"] == 200
        })
        .await;
    }
    let page = look_up(" https://site.test/7?a=1#top").await;
    assert_eq!(column(&page["entries"], "host"), json!(["site.test"]));
    assert!(!page.to_string().contains("sk-1") && !page.to_string().contains("private"));

    console
        .act(&[("action", "purge"), pattern, NAME, ("key", "/7?a=1")])
        .await;
    assert_eq!(look_up("/7?a=1").await["entries"], json!([]));
    assert_eq!(look_up("/8").await["entries"][0]["tags"], "catalog");
    console
        .act(&[("action", "purge_tag"), pattern, NAME, ("tag", "catalog ")])
        .await;
    assert_eq!(look_up("/8").await["entries"], json!([]));
}

#[tokio::test]
async fn sessions_are_listed_without_ids_or_values_and_revoked() {
    let redis = Backend::shared().connect().await;
    let sign_in = async |session: Session| {
        session.sign_in(SignIn::new(HOSTILE).label(HOSTILE)).await?;
        session.insert("card", "4111-1111").await
    };
    let layer = SessionLayer::new(&redis)
        .name(HOSTILE)
        .cookie(SessionCookie::new().name("id"));
    let site = Site::axum(Router::new().route("/", get(sign_in)).layer(layer.clone())).await;
    let mut cookie = String::new();
    for _ in 0..3 {
        cookie = site.get("/").send().await.cookie().unwrap();
    }

    let console = Console::new(&redis).await;
    assert_eq!(
        console.page(&[("page", "users"), NAME]).await["users"],
        json!([{ "user": HOSTILE }])
    );
    let query = [("page", "users"), NAME, ("user", HOSTILE)];
    let (page, html) = (console.page(&query).await, console.html(&query).await);
    assert_eq!(
        column(&page["sessions"], "label"),
        json!([HOSTILE, HOSTILE, HOSTILE])
    );
    assert!(!html.contains("4111-1111") && !html.contains(&cookie[cookie.len() - 20..]));

    let id = page["sessions"][0]["public_id"].as_str().unwrap();
    let revoke = [("action", "revoke"), NAME, ("user", HOSTILE), ("id", id)];
    assert_eq!(
        [console.act(&revoke).await.0, console.act(&revoke).await.0],
        [200, 404]
    );
    let all = console
        .act(&[("action", "revoke_all"), NAME, ("user", HOSTILE)])
        .await;
    assert_eq!(all.1, "Revoked 2 sessions.");
    assert!(layer.sessions().list(HOSTILE).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_board_opens_at_its_latest_period_and_has_pages() {
    let redis = Backend::shared().connect().await;
    let board = Leaderboard::new(&redis, HOSTILE).period(Period::Monthly);
    board.previous(1).add("earlier", 1).await.unwrap();
    for points in 0..51 {
        board
            .add(&format!("{HOSTILE}{points}"), points)
            .await
            .unwrap();
    }
    let console = Console::new(&redis).await;
    assert_eq!(
        console.page(&[("page", "boards")]).await["names"][0]["periods"],
        2
    );
    let first = console.page(&[("page", "board"), NAME]).await;
    assert_eq!(
        (&first["members"], &first["ranking"][0]["score"]),
        (&json!(51), &json!(50))
    );
    let last = console
        .page(&[
            ("page", "board"),
            NAME,
            ("from", first["next"].as_str().unwrap()),
        ])
        .await;
    assert_eq!(
        (column(&last["ranking"], "rank"), &last["next"]),
        (json!([51]), &json!(null))
    );
}
