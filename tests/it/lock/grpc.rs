//! `LockLayer` on tonic.

use redis_layers::lock::HeldLock;
use tonic::{Code, Request, Response, Status};

use super::layer::layer;
use super::*;
use crate::support::grpc::{BOOK, GREET, SPELL, Text, greeter, serve};

#[tokio::test]
async fn a_method_is_locked_and_refuses_as_aborted() {
    let backend = Backend::shared();
    let service = greeter(async |request: Request<Text>| {
        let fence = request.extensions().get::<HeldLock>().unwrap().fence();
        match request.get_ref().text.as_str() {
            "fail" => Err(Status::not_found("on purpose")),
            _ => Ok(Response::new(Text::new(fence.to_string()))),
        }
    });
    let (_site, client) = serve(layer(&backend).await, service).await;
    let guard = replica(&backend).await.try_lock(BOOK).await.unwrap();
    let refusal = client.call(BOOK, Text::new("")).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Aborted);
    guard.release().await.unwrap();

    let mut last_fence = 0;
    for _ in 0..5 {
        let reply = client.call(BOOK, Text::new("")).await.unwrap();
        let fence: u64 = reply.get_ref().text.parse().unwrap();
        assert!(std::mem::replace(&mut last_fence, fence) < fence);
        let failure = client.call(BOOK, Text::new("fail")).await.unwrap_err();
        assert_eq!(failure.code(), Code::NotFound);

        let mut digits = client.spell(Text::new("")).await.unwrap().into_inner();
        let mut count = 0;
        while digits.message().await.unwrap().is_some() {
            count += 1;
        }
        assert_eq!(count, 16);
        assert!(backend.keys().is_empty());
    }
}

#[tokio::test]
async fn loss_ends_a_call_as_aborted() {
    let backend = Backend::shared();
    let admin = backend.clone();
    let service = greeter(move |request: Request<Text>| {
        admin.run(("DEL", redis_key(&admin, &request.get_ref().text)));
        async { Ok(Response::new(Text::new("ok"))) }
    });
    let (_site, client) = serve(layer(&backend).await, service).await;
    let unary = client.call(GREET, Text::new(GREET)).await.unwrap_err();
    assert_eq!(unary.code(), Code::Aborted);
    assert!(unary.message().contains("lock was lost"));

    let mut letters = client.spell(Text::new(SPELL)).await.unwrap().into_inner();
    let status = loop {
        match letters.message().await {
            Ok(letter) => assert!(letter.is_some(), "the stream ended as a success"),
            Err(status) => break status,
        }
    };
    assert_eq!(status.code(), Code::Aborted);
}
