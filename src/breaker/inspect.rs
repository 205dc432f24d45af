//! Reads and forces keys by their names as Redis has them.

use super::fleet::Operation;
use super::{Breaker, BreakerStatus};
use crate::client::KeyName;
use crate::error::{Error, Result};

impl Breaker {
    /// The keys that have failed or been forced lately: the forced ones first, and then the latest.
    pub(crate) async fn listed(&self, offset: usize, count: usize) -> Result<Vec<String>> {
        let (records, last) = (self.fleet.records(), offset.saturating_add(count) - 1);
        let range = records.redis.command("ZRANGE", &records.list);
        let bounds = [offset, last].map(|rank| rank.min(u32::MAX as usize));
        range.arg((&bounds, "REV")).run().await
    }

    pub(crate) async fn stored_status(&self, stored: &str) -> Result<BreakerStatus> {
        self.operate("status", &self.stored_key(stored)?, Operation::Report)
            .await
    }

    /// `None` resets it.
    pub(crate) async fn force_stored(&self, stored: &str, is_open: Option<bool>) -> Result<()> {
        self.force(&self.stored_key(stored)?, is_open).await
    }

    fn stored_key(&self, stored: &str) -> Result<KeyName> {
        let key = self.fleet.records().listed_key(stored.as_bytes());
        key.ok_or_else(|| Error::invalid_input("this is not a breaker's key as Redis stores it"))
    }
}
