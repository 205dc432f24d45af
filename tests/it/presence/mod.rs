//! Who is in a room.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use redis_layers::presence::{Change, Follower, Membership, Presence};
use redis_layers::{ErrorKind, Result};

use crate::support::{
    Admin, Backend, Child, FaultProxy, Link, PATIENCE, Part, eventually, soon, try_join_all,
};

const ROOM: &str = "lobby {1}";

/// Longer than any test waits, so a member that is gone has left.
const LONG_LEASE: Duration = Duration::from_secs(300);
const SHORT_LEASE: Duration = Duration::from_millis(1500);

async fn replica(backend: &Backend) -> Presence<u32> {
    Presence::new(&backend.connect().await, "chat").lease(LONG_LEASE)
}

async fn next(follower: &mut Follower<u32>) -> String {
    match soon("a change", follower.recv()).await.unwrap() {
        Change::Joined(member) => format!("+{} {}", member.id(), member.data().unwrap()),
        Change::Updated(member) => format!("={} {}", member.id(), member.data().unwrap()),
        Change::Left(id) => format!("-{id}"),
        other => panic!("{other:?}"),
    }
}

async fn crowd(presence: &Presence<u32>, size: u32) -> Vec<Membership> {
    let join = async |number: u32| presence.join(ROOM, &number.to_string(), &number).await;
    try_join_all((0..size).map(join)).await.unwrap()
}

async fn ids(presence: &Presence<u32>) -> Vec<String> {
    let members = presence.members(ROOM, None, 1000).await.unwrap();
    members.iter().map(|it| it.id().to_owned()).collect()
}

fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("an error").kind()
}

#[tokio::test]
async fn a_user_with_several_tabs_is_one_member() {
    let backend = Backend::shared();
    let (a, b) = (replica(&backend).await, replica(&backend).await);
    let mut follower = replica(&backend).await.follow(ROOM).await.unwrap();
    let first = a.join(ROOM, "ann", &1).await.unwrap();
    let second = a.join(ROOM, "ann", &1).await.unwrap();
    let elsewhere = b.join(ROOM, "ann", &2).await.unwrap();
    let longer = b.join(ROOM, "ann\u{1}é", &3).await.unwrap();
    assert_eq!(
        (
            b.count(ROOM).await.unwrap(),
            b.count("lobby").await.unwrap()
        ),
        (2, 0)
    );
    assert_eq!(
        a.member(ROOM, "ann").await.unwrap().unwrap().data(),
        Some(&2)
    );
    assert_eq!(a.member(ROOM, "an").await.unwrap(), None);
    assert_eq!(a.members(ROOM, Some("ann"), 9).await.unwrap().len(), 1);

    for membership in [first, elsewhere, longer] {
        membership.leave().await.unwrap();
    }
    assert_eq!(ids(&b).await, ["ann"]);
    drop(second);
    for expected in ["+ann 1", "=ann 2", "+ann\u{1}é 3", "-ann\u{1}é", "-ann"] {
        assert_eq!(next(&mut follower).await, expected);
    }
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn members_are_paged_and_a_shutdown_waits_for_those_who_left() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    let presence = Presence::new(&redis, "chat").lease(LONG_LEASE);
    let memberships = crowd(&presence, 700).await;
    let (mut seen, mut after) = (Vec::new(), None::<String>);
    while let page @ [.., last] = &presence.members(ROOM, after.as_deref(), 300).await.unwrap()[..]
    {
        seen.extend(page.iter().map(|it| it.id().to_owned()));
        after = Some(last.id().to_owned());
    }
    assert_eq!(
        seen,
        Vec::from_iter(BTreeSet::from_iter((0..700).map(|it| it.to_string())))
    );

    assert!(
        presence
            .join(ROOM, "cancelled", &0)
            .now_or_never()
            .is_none()
    );
    drop(memberships);
    assert!(redis.shutdown(PATIENCE).await.is_complete());
    assert!(backend.keys().is_empty());
}

#[tokio::test]
async fn the_members_of_a_killed_instance_leave_though_nobody_asks() {
    if let Some(part) = Part::of_this_process() {
        let presence = Presence::new(&part.connect().await, "chat").lease(SHORT_LEASE);
        let _memberships = crowd(&presence, 600).await;
        part.say("joined");
        return std::future::pending().await;
    }
    let backend = Backend::shared();
    let presence = replica(&backend).await;
    let mut follower = presence.follow(ROOM).await.unwrap();
    let test = "presence::the_members_of_a_killed_instance_leave_though_nobody_asks";
    let mut child = Child::spawn(test, &backend, "");
    child.hear().await.unwrap();
    let _also_here = presence.join(ROOM, "7", &7).await.unwrap();
    child.kill().await;

    let mut present = BTreeSet::new();
    for _ in 0..600 + 599 {
        match soon("a change", follower.recv()).await.unwrap() {
            Change::Joined(member) => assert!(present.insert(member.id().to_owned())),
            Change::Left(id) => assert!(present.remove(&id)),
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(Vec::from_iter(present), ["7"]);
    assert_eq!(ids(&presence).await, ["7"]);
}

#[tokio::test]
async fn a_heartbeat_costs_the_same_for_any_number_of_members() {
    let backend = Backend::private().patient();
    let presence = replica(&backend).await.lease(SHORT_LEASE);
    let _memberships = crowd(&presence, 2000).await;
    backend.run(("CONFIG", "RESETSTAT"));
    eventually("a lease has passed", async || backend.calls("evalsha") >= 4).await;
    let (writes, beats) = (backend.calls("zadd"), backend.calls("evalsha"));
    assert!(writes <= beats, "{writes} in {beats}");
    assert_eq!(presence.count(ROOM).await.unwrap(), 2000);
}

#[tokio::test]
async fn members_come_back_after_redis_has_lost_or_dropped_them() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let (cut_off, observer) = (
        replica(proxy.backend()).await.lease(SHORT_LEASE),
        replica(&backend).await,
    );
    let mut memberships = crowd(&cut_off, 3).await;
    backend.run("FLUSHALL");
    eventually("they are back", async || ids(&observer).await.len() == 3).await;

    proxy.set(Link::Cut);
    memberships.pop();
    eventually("they have lapsed", async || ids(&observer).await.is_empty()).await;
    proxy.set(Link::Healthy);
    eventually("two are back", async || ids(&observer).await == ["0", "1"]).await;
}

#[tokio::test]
async fn a_join_that_fails_leaves_nobody_behind_and_disturbs_no_other() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let (presence, observer) = (replica(proxy.backend()).await, replica(&backend).await);
    let mut follower = observer.follow(ROOM).await.unwrap();
    let ann = presence.join(ROOM, "ann", &1).await.unwrap();
    proxy.set(Link::LosingOneReply);
    assert!(
        presence
            .join(ROOM, "bob", &2)
            .await
            .unwrap_err()
            .is_outage()
    );
    for expected in ["+ann 1", "+bob 2", "-bob"] {
        assert_eq!(next(&mut follower).await, expected);
    }
    backend.run(("CONFIG", "SET", "maxmemory", 1));
    assert_eq!(
        kind(presence.join(ROOM, "cy", &3).await),
        ErrorKind::Unavailable
    );
    assert_eq!(ids(&observer).await, ["ann"]);
    drop(ann);
    assert_eq!(next(&mut follower).await, "-ann");
}

#[tokio::test]
async fn a_full_room_wrong_options_and_sizes_are_refused() {
    let backend = Backend::shared();
    let presence = replica(&backend).await.max_members(2);
    let mut memberships = crowd(&presence, 2).await;
    assert_eq!(
        kind(presence.join(ROOM, "third", &0).await),
        ErrorKind::Full
    );
    let _second_tab = presence.join(ROOM, "0", &0).await.unwrap();
    memberships.pop();
    let _third = presence.join(ROOM, &"x".repeat(256), &0).await.unwrap();

    for id in ["", "a\0"] {
        assert_eq!(
            kind(presence.join(ROOM, id, &0).await),
            ErrorKind::InvalidInput
        );
    }
    assert_eq!(
        kind(presence.join(ROOM, &"x".repeat(257), &0).await),
        ErrorKind::TooLarge
    );
    assert_eq!(
        kind(presence.members(ROOM, None, 1001).await),
        ErrorKind::InvalidInput
    );
    let texts = Presence::<String>::new(&backend.connect().await, "chat");
    assert_eq!(
        kind(texts.join(ROOM, "a", &"x".repeat(1024)).await),
        ErrorKind::TooLarge
    );
    assert_eq!(texts.member(ROOM, "0").await.unwrap().unwrap().data(), None);
    for mistake in [
        presence.clone().lease(Duration::MAX),
        presence.max_members(0),
    ] {
        assert_eq!(kind(mistake.count(ROOM).await), ErrorKind::Config);
        assert_eq!(kind(mistake.validate()), ErrorKind::Config);
    }
}

#[tokio::test]
async fn a_second_tab_that_a_full_redis_refuses_keeps_nobody_in_the_room() {
    let backend = Backend::private().patient();
    let presence = replica(&backend).await;
    let _ann = presence.join(ROOM, "ann", &1).await.unwrap();
    let bob = presence.join(ROOM, "bob", &2).await.unwrap();
    backend.run(("CONFIG", "SET", "maxmemory", 1));
    assert_eq!(
        kind(presence.join(ROOM, "ann", &3).await),
        ErrorKind::Unavailable
    );
    drop(bob);
    eventually("bob has left", async || ids(&presence).await == ["ann"]).await;
}
