//! Follows a Cluster's slot map.
//!
//! The redis crate's cluster client is not used: it sends a command again after a lost reply, and
//! one dead shard cannot be told from the others behind it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{FromRedisValue, Pipeline, ServerError, Value};

use super::node::Node;
use super::routes::{Layout, Topology, UNKNOWN_HOST, most_hopeful};
use crate::client::connection::address::Address;
use crate::client::connection::connector::Connector;
use crate::client::failure;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{sleep, timeout};

const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct SlotMap {
    layout: Layout,
    hostnames: HashMap<Address, String>,
}

pub(crate) async fn follow(topology: Arc<Topology>, seeds: Vec<Connector>) {
    loop {
        topology.update(discover(&topology, &seeds).await.map(|map| {
            if let Some(template) = topology.template() {
                template.access.server_names.announce(map.hostnames);
            }
            map.layout
        }));
        sleep(MIN_REFRESH_INTERVAL).await;
        let _ = timeout(REFRESH_INTERVAL, topology.refresh.notified()).await;
    }
}

async fn discover(topology: &Topology, seeds: &[Connector]) -> Result<SlotMap> {
    let mut masters = topology.masters();
    fastrand::shuffle(&mut masters);
    for master in masters {
        if let Ok(map) = ask_master(&master).await {
            return Ok(map);
        }
    }
    let mut asking: FuturesUnordered<_> = seeds.iter().map(ask_seed).collect();
    let mut errors = Vec::new();
    while let Some(answer) = asking.next().await {
        match answer {
            Ok(map) => return Ok(map),
            Err(error) => errors.push(error),
        }
    }
    Err(most_hopeful(errors))
}

async fn ask_master(master: &Node) -> Result<SlotMap> {
    let server = master.server();
    let replies = server.exchange(&slots_query(), server.deadline()).await?;
    read_reply(replies, &server.connector)
}

async fn ask_seed(seed: &Connector) -> Result<SlotMap> {
    let (mut connection, query) = (seed.connect().await?, slots_query());
    let replies = seed.answer(connection.send_packed_commands(&query, 0, 1));
    read_reply(replies.await?, seed)
}

fn slots_query() -> Pipeline {
    let mut query = Pipeline::new();
    query.cmd("CLUSTER").arg("SLOTS");
    query
}

fn read_reply(mut replies: Vec<Value>, asked: &Connector) -> Result<SlotMap> {
    let map = match replies.pop() {
        Some(Value::Array(ranges)) => read_ranges(&ranges, asked),
        Some(Value::ServerError(refusal)) if is_no_cluster(&refusal) => {
            return Err(Error::config(format!(
                "Redis at {} is not part of a Cluster; for one server use a redis:// URL",
                asked.label
            )));
        }
        Some(Value::ServerError(refusal)) => return Err(failure::refused(refusal)),
        _ => None,
    };
    let map = map.ok_or_else(Error::unexpected_reply)?;
    if map.layout.is_empty() {
        let message = format!("the Cluster at {} has no slots assigned yet", asked.label);
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Ok(map)
}

fn is_no_cluster(refusal: &ServerError) -> bool {
    let details = refusal.details().unwrap_or_default().to_ascii_lowercase();
    let phrases = ["disabled", "not allowed", "not enabled"];
    failure::is_unknown_command(refusal) || phrases.iter().any(|text| details.contains(text))
}

fn read_ranges(ranges: &[Value], asked: &Connector) -> Option<SlotMap> {
    let mut map = SlotMap::default();
    for range in ranges {
        let [first, last, master, replicas @ ..] = range.as_sequence()? else {
            return None;
        };
        let master = read_node(master, asked)?;
        if master.0.host != UNKNOWN_HOST {
            let slots = number(first)?..=number(last)?;
            map.layout.push((slots, master.0.clone()));
        }
        // After a failover, a redirect names a replica before the map does.
        let replicas = replicas.iter().filter_map(|node| read_node(node, asked));
        for (address, hostname) in replicas.chain([master]) {
            map.hostnames.extend(hostname.map(|name| (address, name)));
        }
    }
    Some(map)
}

/// Where to connect to a node, and the hostname that it announces besides.
fn read_node(node: &Value, asked: &Connector) -> Option<(Address, Option<String>)> {
    let [endpoint, port, rest @ ..] = node.as_sequence()? else {
        return None;
    };
    let metadata = rest.get(1).map(HashMap::from_redis_value_ref);
    let mut metadata: HashMap<String, String> = metadata.and_then(Result::ok).unwrap_or_default();
    metadata.retain(|_, value| !value.is_empty() && value != UNKNOWN_HOST);
    let mut host = String::from_redis_value_ref(endpoint).unwrap_or_default();
    if host == UNKNOWN_HOST
        && let Some(known) = metadata.get("ip").or(metadata.get("hostname"))
    {
        host.clone_from(known);
    }
    let address = announced(&host, number(port)?, asked)?;
    Some((address, metadata.remove("hostname")))
}

fn number(value: &Value) -> Option<u16> {
    u16::from_redis_value_ref(value).ok()
}

/// The target of a `MOVED` or `ASK` from `asked`.
pub(crate) fn redirect_target(refusal: &ServerError, asked: &Connector) -> Option<Address> {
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
