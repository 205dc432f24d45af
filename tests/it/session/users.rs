//! Listing, revoking and capping a user's sessions.

use std::time::Duration;

use redis_layers::ErrorKind;
use redis_layers::session::{Session, SessionLayer, Sessions, SignIn};

use super::rig::*;
use crate::support::{Admin, Backend, eventually, join_all};

async fn are_live<const N: usize>(layer: &SessionLayer, cookies: [&String; N]) -> Vec<bool> {
    join_all(cookies.map(async |cookie| user(layer, cookie).await.is_some())).await
}

#[tokio::test]
async fn sessions_are_listed_and_revoked_singly_or_together() {
    let (backend, a, b) = replicas(|layer| layer.name("shop")).await;
    let sessions = Sessions::new(&backend.connect().await, "shop");
    let ann = "{ann}: \"é\0";
    let desk = sign_in(&a, "", SignIn::new(ann).label("desk")).await;
    let remembered = SignIn::new(ann).remember_for(Duration::from_secs(9000));
    let phone = sign_in(&b, "", remembered.label("phone")).await;
    let tablet = sign_in(&a, "", ann).await;
    let bob = sign_in(&a, "", "bob").await;
    let desk = rotate(&b, &desk).await.cookie().unwrap();
    let all = [&desk, &phone, &tablet, &bob];

    let listed = sessions.list(ann).await.unwrap();
    let labels: Vec<_> = listed.iter().map(|info| info.label()).collect();
    assert_eq!(labels, [None, Some("phone"), Some("desk")]);
    let lifetime = listed[1]
        .expires_at()
        .duration_since(listed[1].signed_in_at());
    assert!((8970..9030).contains(&lifetime.unwrap().as_secs()));
    assert!(listed[1].is_remembered() && !listed[0].is_remembered());
    let (own_id, _) = visit(&a, &desk, async |session| session.public_id().await).await;
    assert_eq!(own_id.unwrap().unwrap(), listed[2].public_id());

    let phone_id = listed[1].public_id();
    for other in ["bob", ""] {
        assert!(!sessions.revoke(other, phone_id).await.unwrap());
    }
    assert!(sessions.revoke(ann, phone_id).await.unwrap());
    assert_eq!(are_live(&b, all).await, [true, false, true, true]);

    let (count, _) = visit(&a, &desk, async |session| session.revoke_others().await).await;
    assert_eq!(count.unwrap(), 1);
    assert_eq!(are_live(&b, all).await, [true, false, false, true]);

    assert_eq!(sessions.revoke_all(ann).await.unwrap(), 1);
    assert_eq!(are_live(&b, all).await, [false, false, false, true]);
}

#[tokio::test]
async fn a_revocation_cancels_a_sign_in_and_a_rotation_under_way() {
    let (_backend, a, b) = replicas(|layer| layer).await;
    let (anonymous, signed_in) = (start(&a).await, sign_in(&a, "", "ann").await);
    let requests = join_all(["", &anonymous, &signed_in, &signed_in].map(|c| open(&a, c))).await;
    for request in &requests[..3] {
        request.session.sign_in("ann").await.unwrap();
    }
    requests[3].session.rotate_id().await.unwrap();

    assert_eq!(b.sessions().revoke_all("ann").await.unwrap(), 1);
    for request in requests {
        let reply = request.close().await;
        assert_eq!((reply.status.as_u16(), reply.cookie()), (409, None));
    }
    assert!(b.sessions().list("ann").await.unwrap().is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_sign_in_slips_past_a_simultaneous_revocation() {
    let (_backend, a, b) = replicas(|layer| layer).await;
    for delay in 0..20 {
        let requests = join_all((0..5).map(|_| open(&a, ""))).await;
        for request in &requests {
            request.session.sign_in("ann").await.unwrap();
        }
        let revoking = async {
            for _ in 0..delay % 5 {
                b.sessions().list("nobody").await.unwrap();
            }
            b.sessions().revoke_all("ann").await.unwrap()
        };
        let (replies, _) = tokio::join!(join_all(requests.into_iter().map(Open::close)), revoking);
        for cookie in replies.iter().filter_map(|reply| reply.cookie()) {
            assert_eq!(user(&b, &cookie).await, None);
        }
    }
}

#[tokio::test]
async fn a_password_reset_can_revoke_and_sign_in_in_either_order() {
    let (_backend, a, _) = replicas(|layer| layer).await;
    let first = sign_in(&a, "", "ann").await;
    let (_, reply) = visit(&a, "", async |session| {
        a.sessions().revoke_all("ann").await.unwrap();
        session.sign_in("ann").await.unwrap();
    })
    .await;
    let second = reply.cookie().unwrap();
    assert_eq!(are_live(&a, [&first, &second]).await, [false, true]);
    let (_, reply) = visit(&a, "", async |session| {
        session.sign_in("ann").await.unwrap();
        session.revoke_others().await.unwrap();
    })
    .await;
    let third = reply.cookie().unwrap();
    assert_eq!(are_live(&a, [&second, &third]).await, [false, true]);
}

#[tokio::test]
async fn the_cap_ends_the_oldest_and_holds_for_simultaneous_sign_ins() {
    let (_backend, a, b) = replicas(|layer| layer.max_sessions_per_user(2)).await;
    let first = sign_in(&a, "", "ann").await;
    let second = sign_in(&b, "", "ann").await;
    let second = sign_in(&b, &second, "ann").await;
    assert_eq!(are_live(&a, [&first, &second]).await, [true, true]);
    let third = sign_in(&a, "", "ann").await;
    let all = [&first, &second, &third];
    assert_eq!(are_live(&a, all).await, [false, true, true]);

    let layers = [&a, &b].repeat(10).into_iter();
    let cookies = join_all(layers.map(|layer| sign_in(layer, "", "ann"))).await;
    let users = join_all(cookies.iter().map(|cookie| user(&a, cookie))).await;
    assert_eq!(users.iter().flatten().count(), 2);
    assert_eq!(a.sessions().list("ann").await.unwrap().len(), 2);
}

#[tokio::test]
async fn another_user_inherits_nothing() {
    let (_backend, a, _) = replicas(|layer| layer).await;
    let ann = sign_in(&a, &start(&a).await, SignIn::new("ann").label("hers")).await;
    let bob = sign_in(&a, &ann, "bob").await;
    assert!(names(&a, &bob).await.is_empty());
    assert_eq!(a.sessions().revoke_all("ann").await.unwrap(), 0);
    assert_eq!(a.sessions().list("bob").await.unwrap()[0].label(), None);
}

#[tokio::test]
async fn the_index_cleans_itself() {
    let (backend, a, b) = replicas(|layer| layer).await;
    let index = format!("{}:session1:session:{{ann}}:user", backend.prefix());
    let entries = || backend.query::<u64>(("ZCARD", &index));
    backend.run(("ZADD", &index, 1, "past:its-deadline"));
    let cookie = sign_in(&a, "", "ann").await;
    assert_eq!(entries(), 1);
    assert!(backend.query::<i64>(("TTL", &index)) > 8 * 3600);

    sign_in(&b.idle_timeout(Duration::from_millis(50)), "", "ann").await;
    let is_gone = async || a.sessions().list("ann").await.unwrap().len() == 1;
    eventually("the idle session is over", is_gone).await;
    assert_eq!(entries(), 1);
    log_out(&a, &cookie).await;
    assert_eq!(entries(), 0);
}

#[tokio::test]
async fn a_bad_user_or_label_is_refused() {
    let (backend, a, _) = replicas(|layer| layer).await;
    let long = "x".repeat(1025);
    for who in ["".into(), SignIn::new(&long), SignIn::new("a").label(&long)] {
        let sign_in = async |session: &Session| session.sign_in(who).await.unwrap_err();
        let (error, _) = visit(&a, "", sign_in).await;
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn the_newest_sign_in_lives_after_the_clock_has_stepped_back() {
    let (backend, clock) = Backend::with_clock();
    let layer = SessionLayer::new(&backend.connect().await).max_sessions_per_user(1);
    let (mut ended, mut last) = (String::new(), sign_in(&layer, "", "ann").await);
    for seconds in [2, 3600, 7200] {
        clock.set_behind(Duration::from_secs(seconds));
        // A device whose session was ended before the step still sends that cookie.
        let next = sign_in(&layer, &ended, "ann").await;
        assert_eq!(are_live(&layer, [&last, &next]).await, [false, true]);
        ended = std::mem::replace(&mut last, next);
    }
}

#[tokio::test]
async fn an_id_is_rotated_after_the_clock_has_stepped_forwards() {
    let (backend, clock) = Backend::with_clock();
    let layer = SessionLayer::new(&backend.connect().await);
    let cookie = sign_in(&layer, "", "ann").await;
    assert_eq!(user(&layer, &cookie).await.unwrap(), "ann");
    clock.set_ahead(Duration::from_secs(600));
    let rotated = rotate(&layer, &cookie).await.cookie().unwrap();
    assert_eq!(are_live(&layer, [&cookie, &rotated]).await, [false, true]);
}
