//! One subscription for all the waiters of a locker.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::client::{Event, Listener, Redis, Topic};

type Bells = Mutex<HashMap<u64, Arc<Bell>>>;

pub(super) struct Wakeups {
    redis: Redis,
    channel: Bytes,
    /// By the serial of the waiter's ticket.
    bells: Arc<Bells>,
    listener: OnceLock<Listener>,
}

#[derive(Default)]
struct Bell {
    rung: Notify,
    /// The latest fence with which Redis said that the waiter is first.
    granted_fence: AtomicU64,
}

impl Wakeups {
    pub(super) fn new(redis: &Redis, channel: String) -> Self {
        Self {
            redis: redis.clone(),
            channel: channel.into(),
            bells: Arc::default(),
            listener: OnceLock::new(),
        }
    }

    /// Called before the ticket is sent, because a wake-up can overtake the reply.
    pub(super) fn register(&self, serial: u64) -> Wakeup<'_> {
        let bell = Arc::<Bell>::default();
        self.bells.lock().insert(serial, Arc::clone(&bell));
        Wakeup {
            bells: &self.bells,
            serial,
            bell,
        }
    }

    /// Whether wake-ups arrive. The first call subscribes, so a locker that never waits never does.
    pub(super) fn is_live(&self) -> bool {
        let listener = self.listener.get_or_init(|| {
            let bells = Arc::clone(&self.bells);
            let topic = Topic::Channel(self.channel.clone());
            self.redis.listen(topic, move |event| ring(&bells, event))
        });
        listener.confirmed_at().is_some()
    }
}

fn ring(bells: &Bells, event: Event<'_>) {
    let bells = bells.lock();
    let Event::Message { payload, .. } = event else {
        // Wake-ups may have been missed, so everyone asks.
        return bells.values().for_each(|bell| bell.rung.notify_one());
    };
    if let Some((serial, fence)) = parse(payload)
        && let Some(bell) = bells.get(&serial)
    {
        bell.granted_fence.fetch_max(fence, Relaxed);
        bell.rung.notify_one();
    }
}

/// Reads `locker.serial fence`.
fn parse(payload: &[u8]) -> Option<(u64, u64)> {
    let (_, numbers) = str::from_utf8(payload).ok()?.split_once('.')?;
    let (serial, fence) = numbers.split_once(' ')?;
    Some((serial.parse().ok()?, fence.parse().ok()?))
}

/// One waiter's end of the subscription.
pub(super) struct Wakeup<'a> {
    bells: &'a Bells,
    serial: u64,
    bell: Arc<Bell>,
}

impl Wakeup<'_> {
    pub(super) async fn rung(&self) {
        self.bell.rung.notified().await;
    }

    /// The fence tells this place in line from one that the same ticket had before, and lost.
    pub(super) fn has_granted(&self, fence: u64) -> bool {
        self.bell.granted_fence.load(Relaxed) == fence
    }
}

impl Drop for Wakeup<'_> {
    fn drop(&mut self) {
        self.bells.lock().remove(&self.serial);
    }
}
