//! Circuit breakers, under a hostile name.

use std::time::Duration;

use redis_layers::breaker::{Breaker, BreakerState};
use serde_json::json;

use super::{Console, HOSTILE, column};
use crate::support::Backend;

#[tokio::test]
async fn an_open_key_is_listed_forced_and_reset() {
    let redis = Backend::shared().connect().await;
    let breaker = Breaker::new(&redis, HOSTILE).failures_in_a_row(1);
    let breaker = breaker.open_for(Duration::from_secs(3600));
    let permit = breaker.acquire("a.example:443").await.unwrap().or_reject();
    permit.unwrap().failure().await;

    let (console, name) = (Console::new(&redis).await, ("name", HOSTILE));
    let names = console.page(&[("page", "breakers")]).await;
    assert_eq!(column(&names["names"], "name"), json!([HOSTILE]));
    let keys = async || console.page(&[("page", "breaker"), name]).await["keys"].clone();
    assert_eq!(column(&keys().await, "key"), json!(["a.example:443"]));
    assert_eq!(keys().await[0]["state"], "open");

    for (action, shown, state) in [
        ("force_closed", "forced closed", BreakerState::Closed),
        ("force_open", "forced open", BreakerState::Open),
        ("reset_breaker", "closed", BreakerState::Closed),
    ] {
        let action = [("action", action), name, ("key", "a.example%3A443")];
        assert_eq!(console.act(&action).await.0, 200);
        assert_eq!(keys().await[0]["state"], shown);
        assert_eq!(
            breaker.status("a.example:443").await.unwrap().state(),
            state
        );
    }
    let unknown = console
        .page(&[("page", "breaker"), name, ("key", HOSTILE)])
        .await;
    assert_eq!(column(&unknown["keys"], "state"), json!(["closed"]));
    let wrong = [("action", "force_open"), name, ("key", "a b")];
    assert_eq!(console.act(&wrong).await.0, 400);
}
