//! Gives new groups their tracked jobs, and takes them from deleted ones.
//!
//! Whoever creates or deletes a group sees that through. Redis holds what is left to do, so workers
//! complete it after a crash.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::store::Store;
use crate::client::Script;
use crate::error::Result;
use crate::telemetry::LogThrottle;

static KEEP_UP: Script = Script::new(lua!("queue/lua/work/keep_up.lua"));

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

impl Store {
    pub(super) async fn finish_upkeep(&self) -> Result<()> {
        loop {
            let keys = self.queue_keys().chain(self.tracked_keys());
            let has_more = self.redis.script(&KEEP_UP, keys).run::<bool>().await;
            if !has_more.map_err(|error| self.explain(error))? {
                return Ok(());
            }
        }
    }

    /// A worker's part: does the upkeep each time that `is_due` tells of some.
    pub(super) async fn keep_up(&self, is_due: &Notify) -> Infallible {
        let log = LogThrottle::default();
        loop {
            is_due.notified().await;
            if let Err(error) = self.finish_upkeep().await {
                // The client logs outages.
                if !error.is_outage() && log.is_due() {
                    let queue = &*self.name;
                    tracing::warn!(queue, %error, "a worker cannot see to a new or deleted group");
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
