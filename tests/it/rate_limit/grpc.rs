//! The layer on tonic.

use redis_layers::Key;
use redis_layers::rate_limit::{Decision, Quota, RateLimitLayer};
use tonic::{Code, Request, Response, Status};

use crate::support::Backend;
use crate::support::grpc::{Answer, BOOK, GREET, Text, greeter, serve};

/// Answers with the units left, or fails if it is asked to.
async fn units_left(request: Request<Text>) -> Answer<Text> {
    if request.get_ref().text == "fail" {
        return Err(Status::unauthenticated("wrong password"));
    }
    let decision = request.extensions().get::<Decision>().unwrap();
    Ok(Response::new(Text::new(decision.remaining().to_string())))
}

#[tokio::test]
async fn a_refusal_is_resource_exhausted_with_pushback() {
    let redis = Backend::shared().connect().await;
    let layer = RateLimitLayer::new(&redis, "api", Quota::per_hour(1), Key::client_ip());
    layer
        .set_route_quotas([(BOOK, Quota::per_hour(5))])
        .unwrap();
    let (_site, client) = serve(layer, greeter(units_left)).await;

    let allowed = client.call(GREET, Text::new("")).await.unwrap();
    assert_eq!(
        allowed.metadata().get("ratelimit").unwrap(),
        r#""api";r=0;t=3600"#
    );
    let refused = client.call(GREET, Text::new("")).await.unwrap_err();
    assert_eq!(refused.code(), Code::ResourceExhausted);
    let pushback = refused.metadata().get("grpc-retry-pushback-ms").unwrap();
    let pushback: u64 = pushback.to_str().unwrap().parse().unwrap();
    assert!((3_500_000..=3_600_000).contains(&pushback));
    let stream = client.spell(Text::new("")).await.unwrap_err();
    assert_eq!(stream.code(), Code::ResourceExhausted);

    let own_budget = client.call(BOOK, Text::new("")).await.unwrap();
    assert_eq!(own_budget.get_ref().text, "4");
}

#[tokio::test]
async fn a_refund_can_follow_the_status() {
    let redis = Backend::shared().connect().await;
    let layer = RateLimitLayer::new(&redis, "login", Quota::per_day(1), Key::route())
        .refund_if(|response| !response.headers.contains_key("grpc-status"));
    let (_site, client) = serve(layer, greeter(units_left)).await;
    for (method, text, expected) in [
        (GREET, "", Code::Ok),
        (GREET, "fail", Code::Unauthenticated),
        (GREET, "", Code::ResourceExhausted),
        (BOOK, "", Code::Ok),
    ] {
        let answer = client.call(method, Text::new(text)).await;
        assert_eq!(
            answer.err().map_or(Code::Ok, |status| status.code()),
            expected
        );
    }
}
