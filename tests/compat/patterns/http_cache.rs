use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::extract::Path;
use axum::http::HeaderMap;
use axum::routing::get;
use axum::{Extension, Router};

use crate::support::{HOUR, SIZES, Server, send, text, until};

static RUNS: AtomicUsize = AtomicUsize::new(0);

/// Each run of the handler gives another body. The versions share only what is public.
macro_rules! site {
    ($cache:expr) => {{
        let page = async |Path(size): Path<usize>, headers: HeaderMap| {
            let (run, language) = (RUNS.fetch_add(1, Relaxed), headers.get("accept-language"));
            let tags = Extension(layers::http_cache::CacheTags::new(["pages"]));
            let body = format!("{run} {language:?} {}", text(size));
            let headers = [("vary", "accept-language"), ("cache-control", "public")];
            (headers, tags, body)
        };
        let cache = $cache;
        let route = get(page).post(async || "changed");
        let app: Router = Router::new().route("/{size}", route).layer(cache.clone());
        (app, cache.handle())
    }};
}

macro_rules! cache {
    ($redis:ident) => {
        layers::http_cache::CacheLayer::new(&$redis, "pages", HOUR)
    };
}

async fn page(app: &Router, path: &str, language: &str) -> String {
    let headers = [("accept-language", language)];
    let response = send(app, &format!("GET {path}"), &headers).await;
    assert_eq!(response.status(), 200);
    response.into_body()
}

/// The body, once it is in the cache.
async fn stored_page(app: &Router, path: &str, language: &str) -> String {
    let body = page(app, path, language).await;
    let headers = [
        ("accept-language", language),
        ("cache-control", "only-if-cached"),
    ];
    let line = format!("GET {path}");
    let is_stored = async || *send(app, &line, &headers).await.body() == body;
    until("the page is stored", is_stored).await;
    body
}

#[tokio::test]
async fn variants_from_both_share_an_entry_and_open_whole() {
    let server = Server::start().await;
    let ((first, _), (second, _)) = each_version!(server, |redis| site!(cache!(redis)));
    for size in SIZES {
        let (path, mut pages) = (format!("/{size}"), Vec::new());
        let languages = ["de", "fr", "en-US,en;q=0.9", "da, en-GB;q=0.8, en;q=0.7"];
        for (language, app) in languages.iter().zip([&first, &second].iter().cycle()) {
            pages.push((language, stored_page(app, &path, language).await));
        }
        for (language, body) in pages {
            for app in [&first, &second] {
                let is_same = page(app, &path, language).await == body;
                assert!(is_same, "{path} in {language}");
            }
        }
    }
}

#[tokio::test]
async fn invalidations_reach_what_the_other_stored() {
    let server = Server::start().await;
    let ((first, _), (second, handle)) = each_version!(server, |redis| site!(cache!(redis)));
    let paths = ["/10", "/300000", "/10?b=2&a=1", "/10?q=caf%C3%A9+a%2fb%7E"];
    for path in paths {
        for change in ["url", "tag", "clear", "post"] {
            let old = stored_page(&first, path, "de").await;
            match change {
                "url" => handle.invalidate_url(path).await.unwrap(),
                "tag" => handle.invalidate_tag("pages").await.unwrap(),
                "clear" => handle.clear().await.unwrap(),
                _ => drop(send(&second, &format!("POST {path}"), &[]).await),
            }
            assert!(page(&first, path, "de").await != old, "{change} of {path}");
        }
    }
}

#[tokio::test]
async fn a_local_tier_hears_of_the_invalidations_that_the_other_makes() {
    let server = Server::start().await;
    let ((first, _), (_, handle)) = each_version!(server, |redis| {
        site!(cache!(redis).local_tier(layers::cache::LocalTier::new(1 << 20).ttl(HOUR)))
    });
    let read = || page(&first, "/10", "de");
    for change in ["url", "tag", "clear"] {
        let is_local = async || server.is_spared_by(read()).await;
        until("the page is held locally", is_local).await;
        let old = read().await;
        match change {
            "url" => handle.invalidate_url("/10").await.unwrap(),
            "tag" => handle.invalidate_tag("pages").await.unwrap(),
            _ => handle.clear().await.unwrap(),
        }
        until("the invalidation has arrived", async || read().await != old).await;
    }
}

#[tokio::test]
async fn a_page_that_is_not_public_is_a_miss_for_the_other_and_still_invalidated() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| {
        let page = get(async || RUNS.fetch_add(1, Relaxed).to_string());
        let app: Router = Router::new().route("/", page.post(async || "changed"));
        app.layer(cache!(redis))
    });
    let old = stored_page(&first, "/", "de").await;
    assert_ne!(stored_page(&second, "/", "de").await, old);
    assert_eq!(page(&first, "/", "de").await, old);
    send(&second, "POST /", &[]).await;
    assert_ne!(page(&first, "/", "de").await, old);
}
