//! The webhooks example, as two copies on one Redis and one database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::example::{Running, command};
use crate::support::{Backend, FaultProxy, Link, Site, eventually};

type Received = Arc<Mutex<Vec<(String, i64, Instant)>>>;

async fn receive(
    State(all): State<Received>,
    Path(name): Path<String>,
    Json(event): Json<Value>,
) -> StatusCode {
    let mut all = all.lock();
    all.push((name.clone(), event["n"].as_i64().unwrap(), Instant::now()));
    match name.as_str() {
        "gone" => StatusCode::GONE,
        "flaky" if all.iter().filter(|it| it.0 == name).count() <= 5 => StatusCode::BAD_GATEWAY,
        _ => StatusCode::OK,
    }
}

#[tokio::test]
async fn events_are_paced_retried_and_kept_through_an_outage() {
    let (backend, received) = (Backend::private(), Received::default());
    let hooks = Router::new().route("/{name}", post(receive));
    let hooks = Site::axum(hooks.with_state(received.clone())).await;
    let (proxy, folder) = (FaultProxy::to(&backend).await, tempfile::tempdir().unwrap());
    let start = async || {
        let mut command = command("webhooks", proxy.backend());
        Running::start(command.env("WEBHOOKS_DB", folder.path().join("db"))).await
    };
    let copies = <[_; 2]>::from(tokio::join!(start(), start()));
    let site = &copies[0].site;
    let set = async |name: &str, url: String| {
        let call = site.request("PUT", &format!("/endpoints/{name}"));
        call.json(json!({ "url": url, "per_second": 4 }))
            .send()
            .await
            .status
    };
    assert_eq!(
        set("secure", format!("https://{}/", hooks.address())).await,
        400
    );
    for name in ["paced", "gone", "flaky"] {
        assert_eq!(
            set(name, format!("http://{}/{name}", hooks.address())).await,
            200
        );
    }

    proxy.set(Link::Cut);
    let paced = (0..10).map(|n| ("paced", n));
    for (endpoint, n) in paced.chain([("gone", 0), ("flaky", 0), ("flaky", 1)]) {
        let event = json!({ "endpoint": endpoint, "n": n, "rollback": n == 3 });
        let call = copies[n % 2].site.post("/events").json(event);
        assert_eq!(call.send().await.status, 202);
    }
    proxy.set(Link::Healthy);

    let until = async |name: &str, waiting: u32, dead: u32, breaker: &str| {
        let expected = json!({ "waiting": waiting, "dead": dead, "breaker": breaker });
        eventually(&format!("{name} is {expected}"), async || {
            let reply = site.get(&format!("/endpoints/{name}")).send().await;
            reply.status == 200 && reply.json() == expected
        })
        .await;
    };
    until("flaky", 2, 0, "open").await;
    until("flaky", 0, 0, "closed").await;
    until("paced", 0, 0, "closed").await;
    until("gone", 0, 1, "closed").await;
    for copy in copies {
        copy.stop("TERM").await;
    }
    let of = |name: &str| -> (Vec<i64>, Vec<Instant>) {
        let all = received.lock();
        all.iter()
            .filter(|it| it.0 == name)
            .map(|it| (it.1, it.2))
            .unzip()
    };
    let (paced, flaky) = (of("paced"), of("flaky"));
    assert_eq!(paced.0, [0, 1, 2, 4, 5, 6, 7, 8, 9]);
    assert!(paced.1[8] - paced.1[0] > Duration::from_millis(1500));
    assert_eq!(
        (of("gone").0, flaky.0),
        (vec![0], vec![0, 0, 0, 0, 0, 0, 1])
    );
    assert!(flaky.1[5] - flaky.1[4] >= Duration::from_millis(2990));
}
