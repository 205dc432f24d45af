//! Relays that die, stall or lose replies.

use std::sync::Arc;

use redis_layers::BoxError;
use redis_layers::outbox::OutboxRow;
use tokio::sync::{Notify, Semaphore};

use super::*;
use crate::support::{Child, FaultProxy, Link, Part, Table};

fn plain_or_keyed(value: u32) -> NewJob<u32> {
    match value % 7 {
        0 => NewJob::new(value),
        _ => keyed(value),
    }
}

/// Each value is there once, and each key's values are in order.
fn assert_once_and_in_order(mut enqueued: Vec<u32>, mut committed: Vec<u32>) {
    enqueued.sort_by_key(|value| value % 7);
    committed.sort_by_key(|value| value % 7);
    assert_eq!(enqueued.len(), committed.len());
    assert_eq!(enqueued, committed);
}

#[tokio::test]
async fn relays_that_are_killed_at_random_lose_and_double_no_job() {
    const TEST: &str = "outbox::crashes::relays_that_are_killed_at_random_lose_and_double_no_job";
    if let Some(part) = Part::of_this_process() {
        let queue = Queue::<u32>::new(&part.connect().await, "jobs");
        let store = PostgresStore::new(PgPool::connect(&part.role).await.unwrap());
        let outbox = Outbox::new(&queue, "main", store).poll_interval(Duration::from_millis(20));
        return outbox.relay(pending::<()>()).await.unwrap();
    }
    let backend = Backend::shared();
    let rig = Rig::on(&backend).await;
    let turn = format!("{}:queue1:jobs:{{jobs}}:outbox:main", backend.prefix());
    let (mut random, mut committed) = (fastrand::Rng::with_seed(33), Vec::new());
    for round in 0..12 {
        let children = [(); 3].map(|()| Child::spawn(TEST, &backend, &rig.url));
        let values = round * 600..(round + 1) * 600;
        let mut undone = rig.pool.begin().await.unwrap();
        rig.outbox.add(&mut undone, u32::MAX).await.unwrap();
        let before = rig.queue.depth().await.unwrap();
        rig.commit(values.clone().map(plain_or_keyed)).await;
        committed.extend(values);
        // Without a pause, so that they die in the middle of their work.
        let goal = before + random.u64(1..500);
        let progress = async { while rig.queue.depth().await.unwrap() < goal {} };
        soon("the relays to get further", progress).await;
        children.iter().for_each(|child| child.signal("KILL"));
        for child in children {
            child.kill().await;
        }
        // The last round waits out the lease.
        if round < 11 {
            backend.run(("HDEL", &turn, "until"));
        }
    }
    let _relay = relay(&rig.outbox);
    rig.until_rows(0).await;
    assert_once_and_in_order(rig.enqueued().await, committed);
}

#[tokio::test]
async fn lost_replies_and_an_outage_double_no_job() {
    let backend = Backend::private().patient();
    let (rig, proxy) = (Rig::on(&backend).await, FaultProxy::to(&backend).await);
    let queue = Queue::<u32>::new(&proxy.backend().connect().await, "jobs");
    let _relay = relay(&Outbox::new(
        &queue,
        "main",
        PostgresStore::new(rig.pool.clone()),
    ));
    for round in 0..10 {
        let depth = rig.queue.depth().await.unwrap();
        rig.commit((round * 400..(round + 1) * 400).map(plain_or_keyed))
            .await;
        let has_begun = async { while rig.queue.depth().await.unwrap() == depth {} };
        soon("the relay to begin", has_begun).await;
        proxy.set(Link::LosingOneReply);
    }
    proxy.set(Link::Cut);
    rig.commit((4000..4100).map(plain_or_keyed)).await;
    assert!(rig.rows().await >= 100);
    proxy.set(Link::Healthy);
    rig.until_rows(0).await;
    assert_once_and_in_order(rig.enqueued().await, Vec::from_iter(0..4100));
}

/// Stops after it has read a batch, or before it removes one.
#[derive(Clone)]
struct Stalling {
    table: Table,
    stalls_in_removal: bool,
    has_stalled: Arc<Notify>,
    may_go_on: Arc<Semaphore>,
}

impl Stalling {
    async fn stall(&self) {
        self.has_stalled.notify_one();
        drop(self.may_go_on.acquire().await);
    }
}

impl OutboxStore for Stalling {
    async fn oldest(&self, label: &str, limit: usize) -> Result<Vec<OutboxRow>, BoxError> {
        let rows = self.table.oldest(label, limit).await?;
        if rows.len() > 1 && !self.stalls_in_removal {
            self.stall().await;
        }
        Ok(rows)
    }

    async fn remove(&self, ids: &[String]) -> Result<(), BoxError> {
        self.stall().await;
        self.table.remove(ids).await
    }

    async fn set_aside(&self, id: &str, reason: &str) -> Result<(), BoxError> {
        self.table.set_aside(id, reason).await
    }
}

#[tokio::test]
async fn a_relay_that_stalls_and_is_replaced_doubles_no_job() {
    for stalls_in_removal in [false, true] {
        let (backend, table) = (Backend::shared(), Table::default());
        let queue = Queue::<u32>::new(&backend.connect().await, "jobs");
        let store = Stalling {
            table: table.clone(),
            stalls_in_removal,
            has_stalled: Arc::default(),
            may_go_on: Arc::new(Semaphore::new(0)),
        };
        let stalling = Outbox::new(&queue, "main", store.clone());
        (0..5).for_each(|value| table.commit(stalling.row(plain_or_keyed(value)).unwrap()));
        let _first = relay(&stalling);
        soon("it to stall", store.has_stalled.notified()).await;

        let turn = format!("{}:queue1:jobs:{{jobs}}:outbox:main", backend.prefix());
        let is_relayed = eventually("the other has relayed them", async || {
            // As if the first had stood still for its whole lease.
            backend.run(("HDEL", &turn, "until"));
            table.is_empty()
        });
        let other = Outbox::new(&queue, "main", table.clone());
        let other = other.poll_interval(Duration::from_millis(5));
        other.relay(is_relayed).await.unwrap();

        store.may_go_on.add_permits(1);
        table.commit(stalling.row(5).unwrap());
        eventually("the first goes on", async || table.is_empty()).await;
        assert_eq!(queue.depth().await.unwrap(), 6);
    }
}
