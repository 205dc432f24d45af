//! Two copies of the gateway share each customer's tokens and requests in flight.

use http_body_util::BodyExt;
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::example::{Running, command};
use crate::support::{Backend, Call, eventually, join_all};

/// Longer than any test.
const ENDLESS: u64 = 3_600_000;

struct Copies {
    running: Vec<Running>,
    _backend: Backend,
}

impl Copies {
    async fn start() -> Self {
        let backend = Backend::private();
        let start = async |_| Running::start(&mut command("gateway", &backend)).await;
        Self {
            running: join_all((0..2).map(start)).await,
            _backend: backend,
        }
    }

    fn complete(&self, copy: usize, key: &str, [estimate, tokens, ms]: [u64; 3]) -> Call {
        let call = self.running[copy % 2].site.post("/v1/complete");
        let prompt = json!({"estimate": estimate, "tokens": tokens, "ms": ms});
        call.header("x-api-key", key).json(prompt)
    }

    async fn usage(&self, copy: usize, key: &str) -> Value {
        let call = self.running[copy].site.get("/v1/usage");
        call.header("x-api-key", key).send().await.json()
    }

    async fn set_plan(&self, key: &str, plan: &str) -> u16 {
        let call = self.running[0]
            .site
            .request("PUT", &format!("/plans/{key}"));
        call.json(json!({"plan": plan}))
            .send()
            .await
            .status
            .as_u16()
    }
}

#[tokio::test]
async fn tokens_are_reserved_settled_and_kept_through_changes_of_plan() {
    let copies = Copies::start().await;
    assert_eq!(
        copies.running[0].site.get("/v1/usage").send().await.status,
        401
    );
    assert_eq!(copies.complete(0, "", [1, 1, 0]).send().await.status, 401);
    let today = Timestamp::now()
        .in_tz("UTC")
        .unwrap()
        .start_of_day()
        .unwrap();
    let reset = (today.first_of_month().unwrap() + 1.month())
        .timestamp()
        .as_second();
    let usage = |used: u64, limit: u64| json!({"used": used, "limit": limit, "resets_at": reset});
    assert_eq!(copies.usage(1, "ada").await, usage(0, 1000));

    for (copy, prompt, status, used) in [
        (0, [1001, 1, 0], 429, 0),
        (1, [900, 300, 20], 200, 300),
        (0, [701, 1, 0], 429, 300),
        (1, [700, 2000, 20], 200, 2300),
        (0, [0, 5, 0], 429, 2300),
    ] {
        assert_eq!(
            copies.complete(copy, "ada", prompt).send().await.status,
            status
        );
        assert_eq!(copies.usage(1 - copy, "ada").await, usage(used, 1000));
    }
    for (plan, limit, status) in [
        ("pro", 1_000_000, 200),
        ("suspended", 0, 429),
        ("free", 1000, 429),
    ] {
        assert_eq!(copies.set_plan("ada", plan).await, 200);
        assert_eq!(
            copies.complete(1, "ada", [10, 50, 0]).send().await.status,
            status
        );
        assert_eq!(copies.usage(1, "ada").await, usage(2350, limit));
    }
    assert_eq!(copies.set_plan("ada", "gold").await, 422);

    assert_eq!(copies.set_plan("bo", "pro").await, 200);
    let racing = (0..16).map(|copy| copies.complete(copy, "bo", [100_000, 100_000, 20]).send());
    let replies = join_all(racing).await;
    assert_eq!(
        replies.iter().filter(|reply| reply.status == 200).count(),
        10
    );
    assert_eq!(copies.usage(0, "bo").await, usage(1_000_000, 1_000_000));
}

#[tokio::test]
async fn requests_in_flight_are_limited_by_plan_until_their_streams_end() {
    let copies = Copies::start().await;
    assert_eq!(copies.set_plan("bo", "pro").await, 200);
    for (key, limit) in [("ada", 2), ("bo", 20)] {
        let racing = (0..30).map(|copy| copies.complete(copy, key, [10, 99, ENDLESS]).stream());
        let (streams, refused): (Vec<_>, Vec<_>) =
            (join_all(racing).await.into_iter()).partition(|it| it.status() == 200);
        assert_eq!(streams.len(), limit);
        assert!(refused.iter().all(|response| response.status() == 429));

        drop(streams);
        let is_admitted = async || copies.complete(0, key, [1, 0, 0]).send().await.status == 200;
        eventually("the permits are back", is_admitted).await;
        assert_eq!(copies.usage(1, key).await["used"], 10 * limit);
    }
}

#[tokio::test]
async fn a_copy_that_is_told_to_stop_finishes_and_settles_its_streams() {
    let mut copies = Copies::start().await;
    let stream = copies.complete(1, "ada", [10, 77, 300]).stream().await;
    let stopping = copies.running.pop().unwrap().stop("TERM");
    let (text, ()) = tokio::join!(stream.into_body().collect(), stopping);
    assert!(text.unwrap().to_bytes().ends_with(b"\n"));
    assert_eq!(copies.usage(0, "ada").await["used"], 77);
}
