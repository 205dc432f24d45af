//! Finds a job by its ID.

use super::job_id::JobId;
use super::status::{RawRow, Row};
use super::store::Store;
use crate::client::Script;
use crate::error::{Error, Result};

static FIND: Script = Script::new(lua!("queue/lua/admin/find.lua"));

/// What `find.lua` does with the job.
#[derive(Clone, Copy)]
pub(super) enum Action {
    Read,
    /// Leaves out a tracked job's body.
    Peek,
    /// As `Peek`, and has the job's end announced.
    Watch,
    /// Removes a plain job that has not started, and gives it as it was.
    Cancel,
    /// Removes the entry that the stream may still have of a retry that was cancelled.
    Purge,
}

impl Store {
    /// For a group's store. `size` is how large the reply is likely to be.
    pub(super) async fn find(
        &self,
        group: &str,
        id: &JobId,
        action: Action,
        size: usize,
    ) -> Result<Option<Row>> {
        let action = match action {
            Action::Read => "read",
            Action::Peek => "peek",
            Action::Watch => "watch",
            Action::Cancel => "cancel",
            Action::Purge => "purge",
        };
        let (millis, _) = id.position().ok_or_else(Error::unexpected_reply)?;
        let mut from = (format!("{millis}-0"), "-".to_owned());
        loop {
            let call = self.redis.script(&FIND, self.keys_with_tracked());
            let call = call
                .arg((group, id.as_str(), action, &from))
                .expecting(size);
            let reply: Result<(Option<RawRow>, _)> = call.run().await;
            match reply.map_err(|error| self.explain(error))? {
                (_, Some(next)) => from = next,
                (row, None) => return row.map(Row::parse).transpose(),
            }
        }
    }
}
