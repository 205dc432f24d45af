//! Keeps the messages of one server's databases apart, which Redis does not.
//!
//! A channel has one name in every database, or instances of an earlier release would neither hear
//! nor be heard. So a publisher's script sends a *notice* of its database before each message, and
//! one of the end after it. A feed drops what comes between the notices of another database. A
//! message without notices is delivered.
//!
//! Database 0 has a channel of its own for its notices, to which only the others listen. Where it is
//! the only one in use, nobody gets any.
//!
//! Channels that carry only hints send no notices: a stray hint costs a read, and changes no result.

use std::collections::HashSet;

use bytes::Bytes;
use futures_util::FutureExt;
use redis::{RedisWrite, ToRedisArgs};

use crate::client::handle::Redis;
use crate::error::{Error, Result};

/// As arguments of a script, it is the channel for its notices, and the database.
pub(crate) struct Origin<'a> {
    prefix: &'a str,
    database: i64,
}

impl Redis {
    /// `None` on a Cluster, where the prefix tells databases apart.
    pub(crate) async fn origin(&self) -> Result<Option<Origin<'_>>> {
        if self.is_cluster() {
            return Ok(None);
        }
        let node = self.topology().node_for(0).await?;
        let server = node.server();
        if server.connector.database().is_none() {
            server.breaker.check()?;
            server.connect().boxed().await?;
        }
        let database = server.connector.database();
        Ok(Some(Origin {
            prefix: self.prefix(),
            database: database.ok_or_else(Error::unexpected_reply)?,
        }))
    }
}

impl Origin<'_> {
    fn notices_of(&self, database: i64) -> String {
        let kind = if database == 0 { "zero" } else { "others" };
        format!("{}:origin1:{kind}", self.prefix)
    }

    pub(crate) fn filter(&self) -> Filter {
        let zero = (self.database != 0).then(|| self.notices_of(0));
        let channels = zero.into_iter().chain([self.notices_of(1)]);
        Filter {
            channels: channels.map(Bytes::from).collect(),
            database: self.database.to_string(),
            foreign: HashSet::new(),
        }
    }
}

impl ToRedisArgs for Origin<'_> {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        (self.notices_of(self.database), self.database).write_redis_args(out);
    }
}

/// Follows the notices that one feed gets.
#[derive(Default)]
pub(crate) struct Filter {
    /// Those on which other databases give notice.
    pub(crate) channels: Vec<Bytes>,
    database: String,
    /// The channels on which another database is publishing just now.
    foreign: HashSet<Bytes>,
}

impl Filter {
    /// Whether a message is for the feed's listeners.
    pub(crate) fn passes(&mut self, channel: &Bytes, payload: &Bytes) -> bool {
        if !self.channels.contains(channel) {
            return !self.foreign.contains(channel);
        }
        // A notice is the database, or nothing at the end, then a space and the channel.
        if let Some(space) = payload.iter().position(|&byte| byte == b' ') {
            let subject = payload.slice(space + 1..);
            if space == 0 {
                self.foreign.remove(&subject);
            } else if payload[..space] != *self.database.as_bytes() {
                self.foreign.insert(subject);
            }
        }
        false
    }
}
