//! Follows a Cluster's slot map.
//!
//! The redis crate's cluster client is not used: it sends a command again after a lost reply, and
//! one dead shard cannot be told from the others behind it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use redis::{ConnectionInfo, FromRedisValue, Pipeline, ServerError, Value};

use super::connector::Connector;
use super::endpoint::Address;
use super::failure;
use super::node::Node;
use super::topology::{Layout, Topology};
use crate::error::{Error, Result};

const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn follow(topology: Arc<Topology>, seeds: Vec<ConnectionInfo>) {
    loop {
        topology.update(discover(&topology, &seeds).await);
        tokio::time::sleep(MIN_REFRESH_INTERVAL).await;
        let _ = tokio::time::timeout(REFRESH_INTERVAL, topology.suspicion.notified()).await;
    }
}

async fn discover(topology: &Topology, seeds: &[ConnectionInfo]) -> Result<Layout> {
    let mut masters = topology.masters();
    fastrand::shuffle(&mut masters);
    for master in masters {
        if let Ok(layout) = ask_master(&master).await {
            return Ok(layout);
        }
    }
    let asking = seeds.iter().map(|seed| Box::pin(ask_seed(topology, seed)));
    select_ok(asking).await.map(|(layout, _)| layout)
}

async fn ask_master(master: &Node) -> Result<Layout> {
    let server = master.server();
    let replies = server.exchange(&slots_query(), server.deadline()).await?;
    read_layout(replies, &server.connector)
}

async fn ask_seed(topology: &Topology, seed: &ConnectionInfo) -> Result<Layout> {
    let connector = Connector::new(seed.clone(), topology.settings);
    let mut connection = connector.connect().await?;
    let (query, limit) = (slots_query(), connector.connect_timeout());
    let replies = tokio::time::timeout(limit, connection.send_packed_commands(&query, 0, 1))
        .await
        .map_err(|_| failure::timed_out(&connector.label, limit))?
        .map_err(|cause| failure::disconnected(&connector.label, cause))?;
    read_layout(replies, &connector)
}

fn slots_query() -> Pipeline {
    let mut query = Pipeline::new();
    query.cmd("CLUSTER").arg("SLOTS");
    query
}

fn read_layout(mut replies: Vec<Value>, asked: &Connector) -> Result<Layout> {
    match replies.pop() {
        Some(Value::Array(ranges)) if !ranges.is_empty() => ranges
            .iter()
            .map(|range| read_range(range, asked))
            .collect::<Option<_>>()
            .ok_or_else(Error::unexpected_reply),
        Some(Value::ServerError(refusal)) if refusal.code() != "ERR" => {
            Err(failure::refused(refusal))
        }
        _ => Err(Error::config(format!(
            "Redis at {} is not part of a Cluster with assigned slots; for one server use a redis:// URL",
            asked.label
        ))),
    }
}

fn read_range(
    range: &Value,
    asked: &Connector,
) -> Option<(std::ops::RangeInclusive<u16>, Address)> {
    let [first, last, master, ..] = range.as_sequence()? else {
        return None;
    };
    let [host, port, ..] = master.as_sequence()? else {
        return None;
    };
    let number = |value: &Value| u16::from_redis_value_ref(value).ok();
    let host = String::from_redis_value_ref(host).unwrap_or_default();
    let address = announced(&host, number(port)?, asked)?;
    Some((number(first)?..=number(last)?, address))
}

/// The target of a `MOVED` or `ASK` from `asked`.
pub(super) fn redirect_target(refusal: &ServerError, asked: &Connector) -> Option<Address> {
    let (_slot, target) = refusal.details()?.split_once(' ')?;
    let (host, port) = target.rsplit_once(':')?;
    announced(host, port.parse().ok()?, asked)
}

/// An empty host stands for the host that was asked.
fn announced(host: &str, port: u16, asked: &Connector) -> Option<Address> {
    let host = if host.is_empty() {
        asked.address()?.host
    } else {
        host.to_owned()
    };
    Some(Address { host, port })
}
