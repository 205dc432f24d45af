//! The page for trying each pattern, and the code that its cards link to.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::get;

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

const SOURCES: [(&str, &str); 12] = [
    ("account.rs", include_str!("../account.rs")),
    ("catalog.rs", include_str!("../catalog.rs")),
    ("codes.rs", include_str!("../codes.rs")),
    ("leader.rs", include_str!("../leader.rs")),
    ("news.rs", include_str!("../news.rs")),
    ("online.rs", include_str!("../online.rs")),
    ("orders.rs", include_str!("../orders.rs")),
    ("ping.rs", include_str!("../ping.rs")),
    ("reports.rs", include_str!("../reports.rs")),
    ("sale.rs", include_str!("../sale.rs")),
    ("scores.rs", include_str!("../scores.rs")),
    ("seats.rs", include_str!("../seats.rs")),
];

pub(crate) fn routes() -> Router {
    let script = |code: &'static str| get(([(CONTENT_TYPE, JAVASCRIPT)], code));
    let page = Router::new()
        .route("/", get(Html(include_str!("index.html"))))
        .route("/page.js", script(include_str!("page.js")))
        .route("/events.js", script(include_str!("events.js")));
    SOURCES.into_iter().fold(page, |routes, (name, code)| {
        routes.route(&format!("/source/{name}"), get(code))
    })
}
