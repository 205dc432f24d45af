//! What an action says that it did, and where it leads.

use std::time::Duration;

use axum::routing::get;
use axum::{Extension, Router};
use redis_layers::CacheLayer;
use redis_layers::cache::Cache;
use redis_layers::http_cache::CacheTags;
use redis_layers::queue::{Queue, Schedule};

use super::Console;
use crate::support::{Admin, Backend, Site, join_all};

const HOUR: Duration = Duration::from_secs(3600);

/// The address of the first form on `html` that does `action`.
fn form_for(html: &str, action: &str) -> String {
    let start = html.find(&format!("action=\"?action={action}&")).unwrap() + 8;
    let query = html[start..].split('"').next().unwrap();
    format!("/ops/redis{}", query.replace("&amp;", "&"))
}

#[tokio::test]
async fn a_double_click_acts_once_also_across_instances() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let queue = Queue::new(&redis, "q");
    queue.group("g").create().await.unwrap();
    let yearly = Schedule::every(365 * 24 * HOUR);
    queue.schedule("s", yearly, 7).await.unwrap();
    let consoles = [
        Console::new(&redis).await,
        Console::new(&backend.connect().await).await,
    ];

    for clicks in [1, 2] {
        let page = consoles[0].html(&[("page", "queue"), ("name", "q")]).await;
        let target = form_for(&page, "run_schedule");
        let replies = join_all(consoles.iter().map(|it| it.0.post(&target).send())).await;
        let late = consoles[1].0.post(&target).send().await;
        for reply in replies.iter().chain([&late]) {
            assert!(reply.header("location").unwrap().contains("done=enqueued"));
        }
        assert_eq!(queue.group("g").stats().await.unwrap().depth(), clicks);
    }
    assert_eq!(super::notices(&consoles[0].page(&[]).await), "");
}

#[tokio::test]
async fn an_action_keeps_the_tab_and_its_receipt_goes_when_it_is_undone() {
    let redis = Backend::shared().connect().await;
    let group = Queue::<u8>::new(&redis, "q").group("g");
    group.create().await.unwrap();
    let console = Console::new(&redis).await;
    let tab = [
        ("page", "group"),
        ("name", "q"),
        ("group", "g"),
        ("state", "retrying"),
    ];
    let pause = form_for(&console.html(&tab).await, "pause");
    let next = console
        .0
        .post(&pause)
        .send()
        .await
        .header("location")
        .unwrap();
    assert!(
        next.starts_with("?page=group&name=q&group=g&state=retrying&done="),
        "{next}"
    );

    let says_paused = async || {
        let page = console.0.get(&format!("/ops/redis{next}")).send().await;
        page.text().contains("Paused the group")
    };
    assert!(says_paused().await);
    group.resume().await.unwrap();
    assert!(!says_paused().await);

    let elsewhere = [
        ("action", "pause"),
        tab[1],
        tab[2],
        ("back", "//other.test"),
    ];
    assert_eq!(console.act(&elsewhere).await.0, 400);
}

#[tokio::test]
async fn a_dead_job_has_its_time_and_its_digits_and_can_be_followed_after_a_retry() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    Queue::<u8>::new(&redis, "q")
        .group("g")
        .create()
        .await
        .unwrap();
    let dead = format!("{}:queue1:q:{{q}}:group:g:dead", backend.prefix());
    let payload = r#"{"z":1234567890.123456789012,"a":1}"#;
    backend.run(("ZADD", &dead, 1_700_000_000_000_u64, "1-1"));
    backend.run((
        "HSET",
        format!("{dead}:jobs"),
        "1-1",
        format!("10 7 no user1{payload}"),
    ));

    let console = Console::new(&redis).await;
    let tab = [
        ("page", "group"),
        ("name", "q"),
        ("group", "g"),
        ("state", "dead"),
    ];
    let row = &console.page(&tab).await["jobs"][0];
    assert_eq!(row["died"], "2023-11-14T22:13:20.000Z");
    assert_eq!(row["payload"], payload);
    let job = [("page", "job"), tab[1], tab[2], ("id", "1-1")];
    assert_eq!(console.page(&job).await["died"], row["died"]);

    let retry = form_for(&console.html(&tab).await, "retry");
    let next = console
        .0
        .post(&retry)
        .send()
        .await
        .header("location")
        .unwrap();
    let page = console.0.get(&format!("/ops/redis{next}")).send().await;
    assert!(
        page.text().contains(r#"id=1-1">Follow it"#),
        "{}",
        page.text()
    );

    let gone = console
        .json("GET", &[job[0], job[1], job[2], ("id", "1-2")])
        .await;
    assert_eq!(gone.json()["notices"][0]["tone"], "plain");
}

#[tokio::test]
async fn a_purge_that_finds_nothing_says_so() {
    let redis = Backend::shared().connect().await;
    let cache = Cache::new(&redis, "c", HOUR).tags(|_, _| vec!["sale".to_owned()]);
    let versioned = cache.clone().version(2);
    cache.set("tea", &4).await.unwrap();
    versioned.set("fig", &5).await.unwrap();
    let handler = async || (Extension(CacheTags::new(["sale"])), "a page");
    let pages = Router::new().route("/{id}", get(handler));
    let shop = Site::axum(pages.layer(CacheLayer::new(&redis, "c", HOUR))).await;
    for url in ["/7?b=1&a=2", "/8"] {
        shop.get(url).send().await;
    }

    let console = Console::new(&redis).await;
    for (pattern, name, field, text, status) in [
        ("cache", "c", "key", "tae", 404),
        ("cache", "typo", "key", "tea", 404),
        ("cache", "c", "key", "tea", 200),
        ("cache", "c", "key", "tea", 404),
        ("cache", "c", "key", "fig", 200),
        ("cache", "c", "tag", "sail", 404),
        ("http_cache", "c", "key", "/9", 404),
        ("http_cache", "c", "key", "/7?a=2&b=1", 200),
        ("http_cache", "c", "key", "/8", 200),
        ("http_cache", "typo", "tag", "sale", 404),
        ("http_cache", "c", "tag", " sale", 200),
    ] {
        let action = if field == "tag" { "purge_tag" } else { "purge" };
        let query = [
            ("action", action),
            ("pattern", pattern),
            ("name", name),
            (field, text),
        ];
        assert_eq!(console.act(&query).await.0, status, "{query:?}");
    }
}

#[tokio::test]
async fn a_bad_lookup_keeps_its_form() {
    let console = Console::new(&Backend::shared().connect().await).await;
    for (query, field) in [
        ("page=cache&pattern=http_cache&name=a&key=oops", "key"),
        ("page=job&name=a&group=b&id=oops", "id"),
    ] {
        let page = console.0.get(&format!("/ops/redis?{query}")).send().await;
        assert_eq!(page.status, 400);
        assert!(
            page.text()
                .contains(&format!(r#"name="{field}" value="oops""#))
        );
    }
}
