//! Fields, their types and their size.

use std::collections::HashSet;

use http::Response;
use redis_layers::ErrorKind;
use redis_layers::session::{Session, SessionLayer};
use serde::{Deserialize, Serialize};

use super::rig::*;
use crate::support::{Admin, Backend, FaultProxy, join_all};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Item {
    name: String,
    count: u64,
}

#[tokio::test]
async fn typed_values_reach_another_replica_under_any_name() {
    let (_backend, a, b) = replicas(|layer| layer).await;
    let item = Item {
        name: "é\0\"{}".into(),
        count: u64::MAX,
    };
    let odd_names = ["", ":", "s", "u", "é\r\n"];
    let (_, reply) = visit(&a, "", async |session| {
        for name in odd_names {
            session.insert(name, &item).await.unwrap();
        }
    })
    .await;
    let cookie = reply.cookie().unwrap();
    visit(&b, &cookie, async |session| {
        for name in odd_names {
            assert_eq!(session.get::<Item>(name).await.unwrap().unwrap(), item);
        }
        assert_eq!(session.user().await.unwrap(), None);
        session.remove("s").await.unwrap();
        assert_eq!(session.get::<Item>("s").await.unwrap(), None);
    })
    .await;
    assert_eq!(names(&a, &cookie).await, ["", ":", "u", "é\r\n"]);
}

#[tokio::test]
async fn an_unused_session_costs_nothing_and_a_read_one_round_trip() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let layer = SessionLayer::new(&proxy.backend().connect().await);
    let cookie = start(&layer).await;
    put(&layer, &cookie, "loads the scripts", 1).await;

    let before = proxy.round_trips();
    let untouched = open(&layer, &cookie).await.close().await;
    assert!(untouched.headers.is_empty());
    assert_eq!(user(&layer, "").await, None);
    assert_eq!(proxy.round_trips(), before);

    let (_, reply) = visit(&layer, &cookie, async |session| {
        assert_eq!(session.get("seed").await.unwrap(), Some(1));
        assert_eq!(session.take::<String>("flash").await.unwrap(), None);
    })
    .await;
    assert_eq!((proxy.round_trips(), reply.cookie()), (before + 1, None));

    put(&layer, &cookie, "other", 2).await;
    assert_eq!(proxy.round_trips(), before + 3);
}

#[tokio::test]
async fn an_empty_session_makes_no_key_and_no_cookie() {
    let (backend, a, _) = replicas(|layer| layer).await;
    let (_, reply) = visit(&a, "", async |session| {
        session.insert("a", 1).await.unwrap();
        session.clear().await.unwrap();
        session.insert("b", 1).await.unwrap();
        assert_eq!(session.take("b").await.unwrap(), Some(1));
        session.rotate_id().await.unwrap();
    })
    .await;
    assert_eq!((reply.status.as_u16(), reply.cookie()), (200, None));
    assert_eq!(log_out(&a, "").await.cookie(), None);
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn concurrent_increments_each_get_their_own_sum() {
    let (_backend, a, b) = replicas(|layer| layer).await;
    let cookie = start(&a).await;
    let add = async |session: &Session| session.increment("n", 1).await.unwrap();
    let adding = [&a, &b].repeat(20).into_iter();
    let sums = join_all(adding.map(|layer| visit(layer, &cookie, add))).await;
    let sums: HashSet<i64> = sums.into_iter().map(|(sum, _)| sum).collect();
    assert_eq!(sums, (1..=40).collect());
}

#[tokio::test]
async fn increments_are_exact_or_refused() {
    let (_backend, a, _) = replicas(|layer| layer).await;
    let check = async |session: &Session| {
        let kind = async |name| session.increment(name, 2).await.unwrap_err().kind();
        assert_eq!(kind("big").await, ErrorKind::InvalidInput);
        assert_eq!(kind("text").await, ErrorKind::Codec);
        session.insert("text", "7").await.unwrap();
        assert_eq!(session.increment("big", 1).await.unwrap(), i64::MAX);
        assert_eq!(session.increment("big", -1).await.unwrap(), i64::MAX - 1);
    };
    let (_, reply) = visit(&a, "", async |session| {
        session.insert("big", i64::MAX - 1).await.unwrap();
        session.insert("text", "7").await.unwrap();
        check(session).await;
    })
    .await;
    let (_, reply) = visit(&a, &reply.cookie().unwrap(), check).await;
    assert_eq!(reply.status, 200);
}

#[tokio::test]
async fn a_flash_message_is_taken_once_and_never_by_the_wrong_type() {
    let (_backend, a, b) = replicas(|layer| layer).await;
    let cookie = start(&a).await;
    let requests = join_all([&a, &b, &a, &b].map(|layer| open(layer, &cookie))).await;
    for request in &requests {
        let error = request.session.take::<String>("seed").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Codec);
        assert!(error.to_string().contains("\"seed\""), "{error}");
    }
    put(&a, &cookie, "seed", 2).await;
    let taken = join_all(requests.iter().map(|open| open.session.take::<i64>("seed"))).await;
    let taken: Vec<i64> = taken.into_iter().filter_map(Result::unwrap).collect();
    assert_eq!(taken, [2]);
    assert!(names(&b, &cookie).await.is_empty());
}

#[tokio::test]
async fn clearing_also_removes_what_the_request_never_saw() {
    let (_backend, a, b) = replicas(|layer| layer).await;
    let cookie = start(&a).await;
    let clearing = open(&a, &cookie).await;
    clearing.session.clear().await.unwrap();
    clearing.session.insert("kept", 1).await.unwrap();
    put(&b, &cookie, "unseen", 1).await;
    clearing.close().await;
    assert_eq!(names(&b, &cookie).await, ["kept"]);
}

#[tokio::test]
async fn clearing_signs_out() {
    let (_backend, a, b) = replicas(|layer| layer).await;
    let clear = async |session: &Session| session.clear().await.unwrap();
    let cookie = sign_in(&a, &start(&a).await, "ann").await;
    let (_, reply) = visit(&b, &cookie, clear).await;
    assert_eq!(reply.cookie().unwrap(), "__Host-session=");
    assert_eq!(user(&a, &cookie).await, None);

    let before = sign_in(&a, "", "ann").await;
    let rotated = rotate(&a, &before).await.cookie().unwrap();
    visit(&b, &before, clear).await;
    assert_eq!(user(&a, &rotated).await, None);

    let (_, reply) = visit(&b, &start(&a).await, async |session| {
        session.sign_in("ann").await.unwrap();
        session.clear().await.unwrap();
        session.insert("flash", 1).await.unwrap();
    })
    .await;
    let next = reply.cookie().unwrap();
    assert_eq!(user(&a, &next).await, None);
    assert_eq!(names(&a, &next).await, ["flash"]);
    assert!(a.sessions().list("ann").await.unwrap().is_empty());

    let (_, reply) = visit(&b, &sign_in(&a, &next, "ann").await, async |session| {
        session.clear().await.unwrap();
        session.sign_in("ann").await.unwrap();
    })
    .await;
    let next = reply.cookie().unwrap();
    assert_eq!(user(&a, &next).await.unwrap(), "ann");
    assert!(names(&a, &next).await.is_empty());
}

#[tokio::test]
async fn the_size_limit_holds_across_requests_and_leaves_the_session_whole() {
    let (backend, a, b) = replicas(|layer| layer.max_session_size(100)).await;
    let cookie = start(&a).await;
    let (first, second) = (open(&a, &cookie).await, open(&b, &cookie).await);
    let refused = first.session.insert("x", "-".repeat(93)).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::TooLarge);
    first.session.insert("x", "-".repeat(92)).await.unwrap();
    second.session.remove("seed").await.unwrap();
    second.session.insert("y", "-".repeat(10)).await.unwrap();
    assert_eq!(first.close().await.status, 200);
    let reply = second.close().await;
    assert_eq!(reply.status, 413);
    assert!(reply.text().contains("100 bytes"));

    let stored_size = || backend.query::<u64>(("HGET", only_key(&backend), "n"));
    visit(&a, &cookie, async |session| {
        for name in ["seed", "new"] {
            let refused = session.increment(name, 10).await.unwrap_err();
            assert_eq!(refused.kind(), ErrorKind::TooLarge);
        }
    })
    .await;
    assert_eq!(names(&a, &cookie).await, ["seed", "x"]);
    assert_eq!(stored_size(), 100);
    visit(&a, &cookie, async |session| {
        session.take::<String>("x").await.unwrap();
        assert_eq!(session.increment("seed", 10).await.unwrap(), 11);
    })
    .await;
    assert_eq!(stored_size(), 6);
}

#[tokio::test]
async fn a_session_may_have_more_fields_than_lua_can_unpack() {
    let (_backend, a, _) = replicas(|layer| layer).await;
    let (_, reply) = visit(&a, "", async |session| {
        for number in 0..9000 {
            session.insert(&number.to_string(), 0).await.unwrap();
        }
    })
    .await;
    assert_eq!(names(&a, &reply.cookie().unwrap()).await.len(), 9000);
}

#[tokio::test]
async fn a_server_error_discards_what_was_not_yet_saved() {
    let (_backend, a, _) = replicas(|layer| layer).await;
    let failing = open(&a, "").await;
    failing.session.insert("saved", 1).await.unwrap();
    failing.session.save().await.unwrap();
    failing.session.insert("half", 1).await.unwrap();
    failing.session.sign_in("ann").await.unwrap();
    let reply = failing.close_with(Response::builder().status(500)).await;
    let cookie = reply.cookie().unwrap();
    assert_eq!(names(&a, &cookie).await, ["saved"]);
    assert_eq!(user(&a, &cookie).await, None);
}

#[tokio::test]
async fn a_write_after_the_response_is_an_error() {
    let (_backend, a, _) = replicas(|layer| layer).await;
    let (session, _) = visit(&a, &start(&a).await, async |session| session.clone()).await;
    assert_eq!(session.get("seed").await.unwrap(), Some(1));
    let error = session.insert("late", 1).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
}

#[tokio::test]
async fn a_refused_write_that_the_handler_ignores_is_not_a_success() {
    let (_backend, a, _) = replicas(|layer| layer.max_session_size(100)).await;
    let cookie = start(&a).await;
    for (answer, expected) in [(200, 413), (303, 413), (422, 422)] {
        assert_eq!(names(&a, &cookie).await, ["seed"]);
        let request = open(&a, &cookie).await;
        request.session.insert("half", 1).await.unwrap();
        let too_large = request.session.insert("x", "-".repeat(100));
        too_large.await.unwrap_err();
        let reply = request.close_with(Response::builder().status(answer)).await;
        assert_eq!(reply.status, expected);
    }
    let overflow = async |session: &Session| session.increment("seed", i64::MAX).await;
    assert_eq!(visit(&a, &cookie, overflow).await.1.status, 400);
    let nobody = async |session: &Session| session.sign_in("").await;
    assert_eq!(visit(&a, &cookie, nobody).await.1.status, 400);
}
