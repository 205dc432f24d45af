//! The dashboard's statistics, and its note of an action.

use redis_layers::dashboard::{Access, Dashboard};
use serde_json::json;

use crate::support::{Admin, Backend, Site};

async fn dashboard(backend: &Backend) -> Site {
    let everyone = Access::from_async(|_| async { true });
    Site::hyper(Dashboard::new(&backend.connect().await, everyone).actions(true)).await
}

#[tokio::test]
async fn the_minutes_of_the_last_hour_add_up() {
    let backend = Backend::shared();
    // Minute 68,000,000 is in the year 2099, and minute 28,000,000 is long past.
    let fields = [
        ("e20", "68000000 allowed 5 refused 3 later 9"),
        ("e21", "68000001 refused 4"),
        ("e40", "28000000 refused 1000"),
        ("c20", "68000000 a%20b 3"),
        ("q20", "68000000 t1m:20:25 1"),
    ];
    backend.run((
        "HSET",
        format!("{}:stats1:api:{{rate1}}", backend.prefix()),
        &fields,
    ));
    let call = dashboard(&backend).await;
    let page = call
        .get("/?page=limiter&name=api")
        .header("accept", "application/json");
    let page = page.send().await.json();
    assert_eq!((&page["allowed"], &page["refused"]), (&json!(5), &json!(7)));
    assert_eq!(
        page["most_refused"],
        json!([{ "key": "a b", "refusals": 3 }])
    );
    assert_eq!(page["quotas"][0]["limit"], 20);
}

#[tokio::test]
async fn an_action_that_was_noted_is_not_done_again() {
    let backend = Backend::shared();
    let key = format!(
        "{}:action1:once:{{iD2JUqDD8hJnUM_sQmC38HSRGcDPtfC8}}",
        backend.prefix()
    );
    backend.run(("SET", key, "done=reset&count=2"));
    let site = dashboard(&backend).await;
    let reply = site.post("/?action=reset&name=a&key=b&once=t").send().await;
    assert!(
        reply
            .header("location")
            .unwrap()
            .ends_with("done=reset&count=2")
    );
}
