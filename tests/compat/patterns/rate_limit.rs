use std::time::Duration;

use futures_util::future::join_all;

use crate::support::{HOUR, PATIENCE, Server, until};

/// The longest, so that a test all but never meets the end of one.
const WINDOW: Duration = Duration::from_secs(100 * 24 * 3600);

macro_rules! shares_one_quota {
    ($($test:ident: $algorithm:ident,)*) => {$(
        #[tokio::test]
        async fn $test() {
            let server = Server::start().await;
            let (first, second) = each_version!(server, |redis| {
                use layers::rate_limit::{Algorithm, Quota, RateLimiter};
                let quota = Quota::new(50, WINDOW).algorithm(Algorithm::$algorithm);
                RateLimiter::new(&redis, "api", quota).refusal_ttl(Duration::ZERO)
            });
            assert!(first.attempt("ada").cost(7).check().await.unwrap().is_allowed());
            assert_eq!(second.peek("ada").await.unwrap().remaining(), 43);
            second.refund("ada", 3).await.unwrap();
            assert_eq!(first.peek("ada").await.unwrap().remaining(), 46);

            let pairs = (0..40).map(async |_| {
                let (a, b) = tokio::join!(first.check("ada"), second.check("ada"));
                u32::from(a.unwrap().is_allowed()) + u32::from(b.unwrap().is_allowed())
            });
            assert_eq!(join_all(pairs).await.iter().sum::<u32>(), 46);

            second.reset("ada").await.unwrap();
            assert_eq!(first.check("ada").await.unwrap().remaining(), 49);
        }
    )*};
}

shares_one_quota! {
    a_token_bucket_is_shared: TokenBucket,
    a_fixed_window_is_shared: FixedWindow,
    a_sliding_counter_is_shared: SlidingCounter,
    a_sliding_log_is_shared: SlidingLog,
}

#[tokio::test]
async fn a_block_holds_for_the_other() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| {
        let quota = layers::rate_limit::Quota::per_minute(5).block_for(HOUR);
        layers::rate_limit::RateLimiter::new(&redis, "login", quota)
    });
    for is_allowed in [true, false] {
        let decision = first.attempt("ada").cost(4).check().await.unwrap();
        assert_eq!(decision.is_allowed(), is_allowed);
    }
    let wait = second.check("ada").await.unwrap().retry_after();
    assert!(wait > Some(HOUR / 2), "{wait:?}");
}

/// The release's limiter and the working tree's, for each algorithm.
async fn pairs(
    server: &Server,
    rate: &str,
) -> [(
    release::rate_limit::RateLimiter,
    current::rate_limit::RateLimiter,
); 4] {
    let old = release::Redis::builder()
        .timeout(PATIENCE)
        .connect(server.url());
    let new = current::Redis::builder()
        .timeout(PATIENCE)
        .connect(server.url());
    let (old, new) = (old.await.unwrap(), new.await.unwrap());
    [
        "token_bucket",
        "fixed_window",
        "sliding_counter",
        "sliding_log",
    ]
    .map(|algorithm| {
        let text = format!("{rate}; algorithm={algorithm}");
        let old =
            release::rate_limit::RateLimiter::new(&old, "api", text.parse::<release::Quota>());
        let new =
            current::rate_limit::RateLimiter::new(&new, "api", text.parse::<current::Quota>());
        (
            old.refusal_ttl(Duration::ZERO),
            new.refusal_ttl(Duration::ZERO),
        )
    })
}

#[tokio::test]
async fn the_release_does_not_take_a_waiters_turn() {
    let server = Server::start().await;
    for (old, new) in pairs(&server, "10/hour").await {
        assert!(
            old.attempt("ada")
                .cost(5)
                .check()
                .await
                .unwrap()
                .is_allowed()
        );
        let waiter = tokio::spawn(new.attempt("ada").cost(6).wait(Duration::MAX));
        until("it waits", async || {
            new.peek("ada").await.unwrap().remaining() == 0
        })
        .await;
        assert!(!old.check("ada").await.unwrap().is_allowed());
        waiter.abort();
    }
}

#[tokio::test]
async fn the_release_sees_settled_costs_and_shares_a_chosen_plan() {
    let server = Server::start().await;
    for (old, new) in pairs(&server, "100/week").await {
        let quota = new.peek("ada").await.unwrap().usages()[0].quota();
        let reserve = async || {
            new.attempt("ada")
                .quotas(quota)
                .estimate(40)
                .check()
                .await
                .unwrap()
        };
        reserve().await.settle(10).await.unwrap();
        assert_eq!(old.check("ada").await.unwrap().remaining(), 89);
        let decision = reserve().await;
        assert_eq!(decision.remaining(), 49);
        decision.settle(300).await.unwrap();
        assert!(!old.check("ada").await.unwrap().is_allowed());
    }
}

#[tokio::test]
async fn a_budget_under_a_secret_is_not_handed_out_again() {
    use axum::{Router, routing::get};

    let server = Server::start().await;
    macro_rules! app {
        ($layers:ident) => {{
            let redis = $layers::Redis::builder().timeout(PATIENCE);
            let redis = redis.connect(server.url_for(module_path!())).await.unwrap();
            let (quota, key) = (
                $layers::Quota::new(5, WINDOW),
                $layers::Key::header("x-api-key"),
            );
            let layer = $layers::RateLimitLayer::new(&redis, "api", quota, key);
            Router::new().route("/", get("ok")).layer(layer)
        }};
    }
    let (old, new) = (app!(release), app!(current));
    let mut statuses = Vec::new();
    for app in [&old, &old, &new, &old, &new, &new, &old] {
        let headers = [("x-api-key", "sk_live_51HqLyjWDarjtT1")];
        statuses.push(crate::support::send(app, "GET /", &headers).await.status());
    }
    assert_eq!(statuses, [200, 200, 200, 200, 200, 429, 429]);
}
