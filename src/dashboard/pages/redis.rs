//! The servers, and every name in use.

use std::time::Duration;

use futures_util::future::{join, join_all, join3};
use redis::InfoDict;

use super::context::{Context, explain, kind_of, name_cell};
use crate::client::{Master, Redis};
use crate::dashboard::view::page::{Block, Cell, Facts, Page, Tone};
use crate::dashboard::view::wording::{counted, percent};
use crate::error::Result;
use crate::inspect::Name;

/// The share of `maxmemory` from which a warning is shown.
const NEARLY_FULL: f64 = 0.9;

struct Server {
    master: Master,
    latency: Result<Duration>,
    info: Result<InfoDict>,
}

pub(super) async fn overview(context: &Context<'_>) -> Result<Page> {
    let (redis, mut page) = (context.redis(), Page::live("Redis"));
    let masters = redis.masters().await?;
    let servers = join_all(masters.into_iter().map(Server::read));
    let (servers, health, names) = join3(servers, redis.health(), context.names(&mut page)).await;

    if servers.iter().any(|server| server.latency.is_err()) {
        // The scan has failed for the same reason, which is told below.
        page.notices.clear();
    }
    servers.iter().for_each(|server| server.warn(&mut page));
    if let Some(code) = health.as_ref().ok().and_then(|it| it.write_refusal()) {
        page.notice(Tone::Bad, format!("Redis refuses writes ({code})."));
    }

    let total = |field| {
        servers
            .iter()
            .map(|it| it.number(field))
            .sum::<Option<u64>>()
    };
    let latencies = servers.iter().filter_map(|it| it.latency.clone().ok());
    page.blocks.push(Block::Tiles(vec![
        ("Topology", Cell::text(topology_of(redis))),
        ("Latency", Cell::maybe(latencies.max(), Cell::Duration)),
        ("Memory", Cell::maybe(total("used_memory"), Cell::Bytes)),
        (
            "Commands a second",
            Cell::maybe(total("instantaneous_ops_per_sec"), Cell::Number),
        ),
        (
            "Clients",
            Cell::maybe(total("connected_clients"), Cell::Number),
        ),
    ]));
    let rows = servers.iter().map(|it| it.row(redis.is_cluster()));
    page.table("Masters", "No master is known.", rows.collect());

    let (listed, next) = context.rows_of(names.iter())?;
    let row = |name: &Name| {
        vec![
            ("Name", name_cell(name)),
            ("Kind", Cell::text(kind_of(name.pattern()))),
            ("Redis keys", Cell::Number(name.key_count())),
        ]
    };
    let if_empty = "No name was found under this prefix.";
    page.paged_table(
        "Names",
        if_empty,
        listed.into_iter().map(row).collect(),
        next,
    );
    if names.other_keys > 0 && !names.is_full() {
        let keys = counted(names.other_keys, "key");
        let others =
            format!("Not listed: {keys} of a longer prefix, another program or a later release.");
        page.notice(Tone::Plain, others);
    }
    Ok(page)
}

fn topology_of(redis: &Redis) -> &'static str {
    match (redis.is_cluster(), redis.is_sentinel()) {
        (true, _) => "Cluster",
        (_, true) => "Sentinel",
        _ => "One address",
    }
}

impl Server {
    async fn read(master: Master) -> Self {
        let (latency, info) = join(master.ping(), master.info()).await;
        Self {
            master,
            latency,
            info,
        }
    }

    fn number(&self, field: &str) -> Option<u64> {
        self.info.as_ref().ok()?.get(field)
    }

    fn text(&self, field: &str) -> Option<String> {
        self.info.as_ref().ok()?.get(field)
    }

    /// `None` without a limit.
    fn share_of_memory(&self) -> Option<f64> {
        let limit = self.number("maxmemory").filter(|&limit| limit > 0)?;
        Some(self.number("used_memory")? as f64 / limit as f64)
    }

    fn warn(&self, page: &mut Page) {
        let address = self.master.address();
        match (&self.latency, &self.info) {
            (Err(error), _) => return page.fail(error, explain(error)),
            (_, Err(error)) => {
                let why = format!("{address} tells nothing of itself. {}", explain(error));
                return page.notice(Tone::Warning, why);
            }
            _ => {}
        }
        let (share, policy) = (self.share_of_memory(), self.text("maxmemory_policy"));
        if let Some(policy) = policy.filter(|policy| share.is_some() && policy != "noeviction") {
            let warning = format!(
                "{address} evicts keys when it is full ({policy}), which can drop locks, sessions \
                 and jobs. Set maxmemory-policy to noeviction unless it only holds caches."
            );
            page.notice(Tone::Warning, warning);
        }
        if let Some(share) = share.filter(|&share| share >= NEARLY_FULL) {
            let used = percent(share);
            page.notice(
                Tone::Warning,
                format!("{address} uses {used} of its memory limit."),
            );
        }
    }

    fn row(&self, is_cluster: bool) -> Facts {
        let master = &self.master;
        let breaker = match master.is_breaker_open() {
            true => Cell::badge(Tone::Bad, "open"),
            false => Cell::badge(Tone::Good, "closed"),
        };
        let role = self
            .text("role")
            .map(|role| role.replace("slave", "replica"));
        let version = self.text("valkey_version").or(self.text("redis_version"));
        let uptime = self.number("uptime_in_seconds").map(Duration::from_secs);
        let slots = is_cluster.then(|| master.slots() as u64);
        vec![
            ("Address", Cell::text(master.address())),
            ("Role", Cell::maybe(role, Cell::Text)),
            ("Version", Cell::maybe(version, Cell::Text)),
            ("Slots", Cell::maybe(slots, Cell::Number)),
            (
                "Replicas",
                Cell::maybe(self.number("connected_slaves"), Cell::Number),
            ),
            (
                "Latency",
                Cell::maybe(self.latency.clone().ok(), Cell::Duration),
            ),
            (
                "Memory",
                Cell::maybe(self.number("used_memory"), Cell::Bytes),
            ),
            (
                "Of its limit",
                Cell::maybe(self.share_of_memory(), Cell::Share),
            ),
            (
                "Evicted keys",
                Cell::maybe(self.number("evicted_keys"), Cell::Alarm),
            ),
            ("Uptime", Cell::maybe(uptime, Cell::Duration)),
            ("Outages", Cell::Alarm(master.outages())),
            ("Breaker", breaker),
        ]
    }
}
