//! `presence` under faults: in the end, the room has exactly those who hold a membership.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use redis_layers::presence::Presence;

use super::Storm;
use crate::support::eventually;

pub(super) async fn workload(storm: Storm) {
    let replica =
        async || Presence::<()>::new(&storm.connect().await, "storm").lease(Duration::from_secs(2));
    let both = [replica().await, replica().await];
    let (mut held, mut random) = (BTreeMap::new(), fastrand::Rng::with_seed(1));
    while !storm.is_over() {
        let (id, at) = (random.u8(..10).to_string(), random.usize(..2));
        if held.remove(&(id.clone(), at)).is_none()
            && let Ok(membership) = storm.attempt(both[at].join("a", &id, &())).await
        {
            held.insert((id, at), membership);
        }
    }
    let expected = Vec::from_iter(BTreeSet::from_iter(held.keys().map(|it| it.0.clone())));
    eventually("the room is right", async || {
        let members = both[0].members("a", None, 100).await;
        members.is_ok_and(|all| all.iter().map(|it| it.id()).eq(&expected))
    })
    .await;
    drop(held);
    eventually("it is empty", async || {
        both[1].count("a").await.is_ok_and(|it| it == 0)
    })
    .await;
}
