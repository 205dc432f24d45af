//! The dashboard and the `redis-layers` program. `scripts/dev page` tries it in a browser.

mod access;
mod actions;
mod breakers;
mod outages;
mod patterns;
#[cfg(feature = "cli")]
mod program;
mod queues;
mod statistics;
mod visitors;

use axum::Router;
use redis_layers::Redis;
use redis_layers::dashboard::{Access, Dashboard};
use serde_json::Value;

use crate::support::{Call, Reply, Site};

/// Markup, quotes, and what has a meaning in a URL or in a key.
const HOSTILE: &str = "\"'><script>alert(1)</script>&a=b {#%/../";

/// A dashboard with actions at `/ops/redis`, for everyone.
struct Console(Site);

type Query<'a> = [(&'a str, &'a str)];

impl Console {
    async fn new(redis: &Redis) -> Self {
        let dashboard = Dashboard::new(redis, Access::from_async(|_| async { true }));
        let app = Router::new().nest_service("/ops/redis", dashboard.actions(true));
        Self(Site::axum(app).await)
    }

    fn call(&self, method: &str, query: &Query<'_>) -> Call {
        let query = serde_urlencoded::to_string(query).unwrap();
        self.0.request(method, &format!("/ops/redis?{query}"))
    }

    async fn json(&self, method: &str, query: &Query<'_>) -> Reply {
        let call = self
            .call(method, query)
            .header("accept", "application/json");
        call.send().await
    }

    /// The page as JSON, once its HTML has been found to hold no markup from users.
    async fn page(&self, query: &Query<'_>) -> Value {
        let (json, html) = (self.json("GET", query).await, self.html(query).await);
        assert_eq!(json.status, 200, "{}", json.text());
        assert!(!html.contains("<script>"), "{html}");
        json.json()
    }

    async fn html(&self, query: &Query<'_>) -> String {
        self.call("GET", query).send().await.text().to_owned()
    }

    /// The status, and what the operator is told.
    async fn act(&self, query: &Query<'_>) -> (u16, String) {
        let reply = self.json("POST", query).await;
        (reply.status.as_u16(), notices(&reply.json()))
    }
}

fn notices(page: &Value) -> String {
    let notices = page["notices"].as_array().unwrap().iter();
    Vec::from_iter(notices.map(|it| it["text"].as_str().unwrap())).join("\n")
}

/// One field of each row.
fn column(rows: &Value, field: &str) -> Value {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[field].clone()).collect()
}
