//! The stored form of a room, and its announcements.

use redis_layers::presence::{Change, Presence};

use crate::support::{Admin, Backend, soon};

const LEASES: &str = "rl:presence1:chat:{lobby}";
const MEMBERS: &str = "rl:presence1:chat:{lobby}:members";

#[tokio::test]
async fn a_room_is_its_instances_leases_and_one_sorted_list() {
    let backend = Backend::private().patient();
    let presence = Presence::<u32>::new(&backend.connect().await, "chat");
    let leases = [
        (4_102_444_800_000_u64, "alive:3"),
        (1_000_000_000_000, "dead:1"),
        (0, "dying"),
    ];
    backend.run(("ZADD", LEASES, &leases));
    let alive = ["mann\x007", "rann\0alive", "salive\0ann"];
    let others = [
        "rann\0dead",
        "sdead\0ann",
        "mbob\x008",
        "rbob\0dying",
        "sdying\0bob",
    ];
    backend.run((
        "ZADD",
        MEMBERS,
        &alive.map(|it| (0, it)),
        &others.map(|it| (0, it)),
    ));
    let members = presence.members("lobby", None, 9).await.unwrap();
    assert_eq!(
        Vec::from_iter(members.iter().map(|it| (it.id(), it.data()))),
        [("ann", Some(&7))]
    );
    assert_eq!(
        backend.query::<Vec<String>>(("ZRANGE", MEMBERS, 0, -1)),
        alive
    );

    let mut follower = presence.follow("lobby").await.unwrap();
    let news = "jcy\x002\x0012ucy\x001\x003lcy\x000\0";
    if backend.try_query::<()>(("SPUBLISH", LEASES, news)).is_err() {
        backend.run(("PUBLISH", LEASES, news));
    }
    let mut next = async || soon("a change", follower.recv()).await.unwrap();
    assert!(matches!(next().await, Change::Joined(it) if it.data() == Some(&12)));
    assert!(matches!(next().await, Change::Updated(it) if it.data() == Some(&3)));
    assert_eq!(next().await, Change::Left("cy".to_owned()));
}
