//! Locks under faults: never two holders, fences that only grow, and nothing left behind.
//! Other processes meanwhile use permits, readers and writers, several keys and an election.

mod crew;
mod history;
mod overlapping;
mod worker;

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use redis_layers::lock::{HeldLock, Locker};

use self::crew::Crew;
use super::Storm;
use crate::support::{eventually, join_all};

const LEASE: Duration = Duration::from_secs(3);
const WAIT: Duration = Duration::from_secs(1);

/// On a Cluster, each is on another master.
const KEYS: [&str; 3] = ["a", "b", "c"];

pub(super) async fn workload(storm: Storm) {
    let locker = async || Locker::new(&storm.connect().await, "storm").lease(LEASE);
    let lockers = [locker().await, locker().await];
    // The fault begins after the plain locks' first successes, so the processes are at work by then.
    let mut crew = Crew::start(&storm.backend, 2, storm.may_lose_writes());
    crew.until_all_succeed().await;
    let contending = join_all(KEYS.map(|key| contend(&storm, &lockers, key)));
    crew.during(contending).await;
    crew.finish().await;

    for key in KEYS {
        eventually("the lock can be had", async || {
            lockers[0].run(key, WAIT, async |_| ()).await.is_ok()
        })
        .await;
    }
    eventually("no lock is left", async || {
        let keys = storm.backend.keys();
        !keys.iter().any(|key| key.contains(":lock1:storm:"))
    })
    .await;
}

async fn contend(storm: &Storm, lockers: &[Locker], key: &str) {
    // Weak, since a clone would keep the lock held.
    let last_holder = RefCell::new((0, Weak::<HeldLock>::new()));
    let work = async |held: HeldLock| {
        let held = Rc::new(held);
        let (last_fence, last) = last_holder.replace((held.fence(), Rc::downgrade(&held)));
        let has_ended = last.upgrade().is_none_or(|last| last.is_lost());
        let is_in_turn = has_ended && last_fence < held.fence();
        assert!(
            is_in_turn || storm.may_lose_writes(),
            "{last_fence}, {held:?}"
        );
        assert_ne!(last_fence, held.fence());
        tokio::time::sleep(Duration::from_millis(15)).await;
    };
    let contender = async |locker: &Locker| {
        for wait in [WAIT, WAIT, Duration::ZERO].into_iter().cycle() {
            if storm.is_over() {
                break;
            }
            let _ = storm.attempt(locker.run(key, wait, work)).await;
        }
    };
    join_all(lockers.iter().map(contender)).await;
}
