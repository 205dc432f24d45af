//! The Redis page, and pages over a Redis that is empty, large, restricted or down.

use std::time::Duration;

use axum::Router;
use redis_layers::leaderboard::Leaderboard;
use redis_layers::rate_limit::RateLimiter;
use redis_layers::{CacheLayer, Quota};
use serde_json::json;

use super::{Console, column, notices};
use crate::support::{Admin, Backend, Site, TestCluster, Twemproxy, eventually};

const SECTIONS: [&str; 7] = [
    "redis", "queues", "limiters", "locks", "caches", "sessions", "boards",
];

#[tokio::test]
async fn an_empty_redis_says_so_and_looking_writes_nothing() {
    let backend = Backend::shared();
    let console = Console::new(&backend.connect().await).await;
    for section in SECTIONS {
        let text = console
            .call("GET", &[("page", section)])
            .header("accept", "text/plain");
        let text = text.send().await;
        assert!(
            text.status == 200 && text.text().contains(" found"),
            "{}",
            text.text()
        );
    }
    for (page, pattern) in [
        ("queue", ""),
        ("group", ""),
        ("limiter", ""),
        ("users", ""),
        ("board", ""),
        ("cache", "cache"),
        ("cache", "http_cache"),
        ("lock", "lock"),
        ("lock", "redlock"),
        ("lock", "semaphore"),
        ("lock", "election"),
    ] {
        let rest = ["name", "group", "key", "user"].map(|field| (field, "/typo"));
        console
            .page(&[&[("page", page), ("pattern", pattern)][..], &rest].concat())
            .await;
    }
    assert_eq!(backend.keys(), [""; 0]);
}

#[tokio::test]
async fn the_redis_page_warns_of_eviction_and_refused_writes_and_hides_the_password() {
    let backend = Backend::private().patient();
    backend.run((
        "ACL", "SETUSER", "app", "on", ">hunter2", "~*", "&*", "+@all",
    ));
    let as_app = backend.through(backend.url().replace("//", "//app:hunter2@"));
    let console = Console::new(&as_app.connect().await).await;
    let page = console.page(&[]).await;
    assert_eq!(
        (notices(&page).as_str(), &page["masters"][0]["role"]),
        ("", &json!("master"))
    );
    assert!(!page.to_string().contains("hunter2"));

    backend.run(("CONFIG", "SET", "maxmemory-policy", "allkeys-lru"));
    backend.run(("CONFIG", "SET", "maxmemory", "1gb"));
    assert!(
        notices(&console.page(&[]).await).contains("evicts keys when it is full (allkeys-lru)")
    );
    backend.run(("CONFIG", "SET", "maxmemory-policy", "noeviction"));
    backend.run(("CONFIG", "SET", "maxmemory", "1"));
    let told = notices(&console.page(&[]).await);
    assert!(
        told.contains("of its memory limit") && told.contains("refuses writes (OOM)"),
        "{told}"
    );

    backend.run(("ACL", "SETUSER", "app", "-scan", "-info"));
    let refused = console.json("GET", &[]).await;
    let told = notices(&refused.json());
    assert!(
        told.contains("Not all names") && told.contains("tells nothing of itself"),
        "{told}"
    );
    assert_eq!(refused.status, 500);
}

#[tokio::test]
async fn every_page_tells_of_an_outage_and_of_its_end() {
    let backend = Backend::private().patient();
    let console = Console::new(&backend.connect().await).await;
    backend.server().kill();
    for section in SECTIONS {
        let reply = console.json("GET", &[("page", section)]).await;
        assert_eq!(reply.status, 503, "{section}");
        assert!(
            notices(&reply.json()).contains("Redis is unavailable"),
            "{section}"
        );
    }
    assert_eq!(
        console.json("GET", &[]).await.json()["masters"][0]["breaker"],
        "open"
    );
    for action in ["revoke_all", "reset"] {
        let query = [
            ("action", action),
            ("name", "a"),
            ("user", "b"),
            ("key", "b"),
        ];
        let (status, told) = console.act(&query).await;
        assert!(
            status == 503 && told.ends_with("Nothing was changed."),
            "{told}"
        );
    }

    backend.server().restart().unwrap();
    eventually("Redis is back", async || {
        console.json("GET", &[]).await.status == 200
    })
    .await;
    let master = &console.page(&[]).await["masters"][0];
    assert_eq!(
        (&master["breaker"], &master["outages"]),
        (&json!("closed"), &json!(1))
    );
}

#[tokio::test]
async fn a_cluster_shows_each_master_and_the_one_that_is_down() {
    let cluster = TestCluster::start();
    let console = Console::new(&cluster.backend().patient().connect().await).await;
    let page = console.page(&[]).await;
    let slots: Vec<u64> = serde_json::from_value(column(&page["masters"], "slots")).unwrap();
    assert_eq!(
        (&page["topology"], slots.iter().sum()),
        (&json!("Cluster"), 16384_u64)
    );

    cluster.node(1).kill();
    let reply = console.json("GET", &[]).await;
    assert_eq!(reply.status, 503);
    assert_eq!(
        column(&reply.json()["masters"], "role"),
        json!(["master", null, "master"])
    );
}

#[tokio::test]
async fn behind_a_proxy_nothing_is_listed_but_a_name_can_be_typed() {
    let proxy = Twemproxy::start();
    let redis = proxy.backend().connect().await;
    Leaderboard::new(&redis, "game")
        .add("ada", 5)
        .await
        .unwrap();
    let console = Console::new(&redis).await;
    assert!(notices(&console.json("GET", &[]).await.json()).contains("does not pass SCAN on"));
    let board = console
        .json("GET", &[("page", "board"), ("name", "game")])
        .await;
    assert_eq!(board.json()["ranking"][0]["member"], "ada");
}

#[tokio::test]
async fn a_large_redis_is_scanned_once_for_many_pages() {
    let backend = Backend::private().patient();
    let fill =
        "for i = 1, 60000 do redis.call('SET', 'rl:idem1:' .. i % 120 .. ':{' .. i .. '}', '') end";
    backend.run(("EVAL", fill, 0));
    let console = Console::new(&backend.connect().await).await;
    assert_eq!(backend.calls("scan"), 0);

    let page = console.page(&[]).await;
    assert_eq!(
        (&page["names"][49]["redis_keys"], &page["next"]),
        (&json!(500), &json!("50"))
    );
    let last = console.page(&[("from", "100")]).await;
    assert_eq!(
        (last["names"].as_array().unwrap().len(), &last["next"]),
        (20, &json!(null))
    );
    assert!(backend.calls("scan") < 70);
}

/// Too many keys to scan for every page, and a dashboard that has scanned them.
async fn large() -> (Backend, Console) {
    let backend = Backend::private().patient();
    let fill = "for i = 1, 40000 do redis.call('SET', 'rl:cache1:old:{0}:e:' .. i, '') end";
    backend.run(("EVAL", fill, 0));
    let console = Console::new(&backend.connect().await).await;
    console.page(&[]).await;
    (backend, console)
}

#[tokio::test]
async fn what_came_after_the_last_scan_can_be_looked_up_and_reset() {
    let (backend, console) = large().await;
    // This instance records no statistics, so only a scan can know its quotas.
    let redis = backend.connect().await;
    let limiter = |name| RateLimiter::new(&redis, name, Quota::per_day(1));
    let _ = limiter("api").check("ada").await.unwrap();
    let query = [("page", "limiter"), ("name", "api"), ("key", "ada")];
    assert!(!console.html(&query).await.contains("nothing in use"));
    assert_eq!(console.page(&query).await["counters"][0]["window"], "1d");

    let _ = limiter("newer").check("ada").await.unwrap();
    let reset = [("action", "reset"), ("name", "newer"), ("key", "ada")];
    assert_eq!(console.act(&reset).await.1, "Reset 1 counter.");

    let cache = CacheLayer::new(&redis, "pages", Duration::from_secs(600));
    let shop = Site::axum(Router::new().fallback(async || "a page").layer(cache)).await;
    shop.get("/7").send().await;
    let mut query = [
        ("page", "cache"),
        ("pattern", "http_cache"),
        ("name", "pages"),
        ("key", "/7"),
    ];
    assert!(!console.html(&query).await.contains("No entry"));
    assert_eq!(console.page(&query).await["entries"][0]["status"], 200);

    // Neither a URL that has nothing, nor a page that stays open, keeps Redis scanning.
    let scans = backend.calls("scan");
    query[3].1 = "/8";
    assert!(console.html(&query).await.contains("No entry"));
    let open = [
        ("page", "limiter"),
        ("name", "typo"),
        ("key", "a"),
        ("open_ms", "60000"),
    ];
    assert!(console.html(&open).await.contains("nothing in use"));
    assert_eq!(backend.calls("scan"), scans);
}

#[tokio::test]
async fn in_an_outage_no_page_shows_old_lists_or_says_that_nothing_is_there() {
    let (backend, console) = large().await;
    backend.server().kill();
    let sections = SECTIONS.map(|section| format!("page={section}"));
    let lookups = [
        "page=cache&pattern=cache&name=old",
        "page=limiter&name=a",
        "page=limiter&name=a&key=b",
        "page=lock&pattern=lock&name=a",
        "page=users&name=a",
    ];
    for query in sections.iter().map(String::as_str).chain(lookups) {
        let page = console.0.get(&format!("/ops/redis?{query}"));
        let page = page.header("accept", "text/plain").send().await;
        let text = page.text();
        assert!(
            page.status == 503 && text.contains("Redis is unavailable"),
            "{query}: {text}"
        );
        for claim in ["No ", "nothing", "Redis keys", "Typed cache"] {
            assert!(!text.contains(claim), "{query}: {text}");
        }
    }
}
