//! Follows the master that the Sentinels name.
//!
//! A demoted master keeps accepting writes for seconds, and they are all lost. So the handle
//! moves when a Sentinel announces the switch, not when the old master starts to refuse. For the
//! same reason `ROLE` alone cannot expose a Sentinel that missed a failover: all are asked, and
//! the latest configuration wins.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use redis::Value;
use tokio::sync::watch;

use super::routes::{ALL_SLOTS, Topology, most_hopeful};
use super::sentinel_poll::{Opinion, Sentinel};
use crate::client::connection::address::Address;
use crate::client::connection::connector::Connector;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{sleep, timeout};

/// How long the first answer waits for the other Sentinels', in case it is the stale one.
const FIRST_ANSWERS_WAIT: Duration = Duration::from_millis(200);
const RECHECK_INTERVAL: Duration = Duration::from_millis(200);
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// What is known of one Sentinel.
#[derive(Clone, Default)]
struct Report {
    /// The latest, which outlasts a failure.
    opinion: Option<Opinion>,
    failure: Option<Error>,
}

impl Report {
    /// Whether anything has changed.
    fn update(&mut self, answer: Result<Opinion>) -> bool {
        let summary = |report: &Self| {
            (
                report.opinion.clone(),
                report.failure.as_ref().map(Error::kind),
            )
        };
        let before = summary(self);
        self.failure = answer.as_ref().err().cloned();
        self.opinion = answer.ok().or(self.opinion.take());
        summary(self) != before
    }

    fn has_arrived(&self) -> bool {
        self.opinion.is_some() || self.failure.is_some()
    }
}

/// The highest epoch with which a master is named, then how many Sentinels name it.
type Rank = (u64, usize);

pub(crate) async fn follow(topology: Arc<Topology>, sentinels: Vec<Sentinel>) {
    let reports = watch::Sender::new(vec![Report::default(); sentinels.len()]);
    let watching = sentinels.iter().enumerate().map(|(index, sentinel)| {
        let reports = &reports;
        sentinel.watch(move |answer| {
            reports.send_if_modified(|reports| reports[index].update(answer));
        })
    });
    let routing = route(&topology, &sentinels, reports.subscribe());
    join(join_all(watching), routing).await;
}

async fn route(
    topology: &Topology,
    sentinels: &[Sentinel],
    mut reports: watch::Receiver<Vec<Report>>,
) {
    let all_arrived = |reports: &Vec<Report>| reports.iter().all(Report::has_arrived);
    let any_claim = |reports: &Vec<Report>| reports.iter().any(|report| report.opinion.is_some());
    let _ = reports
        .wait_for(|all| any_claim(all) || all_arrived(all))
        .await;
    let _ = timeout(FIRST_ANSWERS_WAIT, reports.wait_for(all_arrived)).await;

    let mut current = None;
    loop {
        let known = reports.borrow_and_update().clone();
        let candidates = candidates(&known, current.as_ref());
        let chosen = if known.iter().all(|it| it.failure.is_some()) {
            Err(most_hopeful(known.into_iter().filter_map(|it| it.failure)))
        } else {
            tokio::select! {
                chosen = choose(topology, &candidates) => chosen,
                // Asking a dead master must not hold up the news of its successor.
                () = until_outdated(&mut reports, &candidates, current.as_ref()) => continue,
            }
        };
        let is_settled = matches!((&chosen, candidates.first()), (Ok(master), Some((best, _))) if master == best);
        current = chosen.clone().ok().or(current);
        topology.update(chosen.map(|master| vec![(ALL_SLOTS, master)]));
        tokio::select! {
            _ = reports.changed() => {}
            () = sleep(RECHECK_INTERVAL), if !is_settled => {}
            () = async { sleep(MIN_CHECK_INTERVAL).await; topology.refresh.notified().await } => {
                sentinels.iter().for_each(Sentinel::ask_now);
            }
        }
    }
}

async fn until_outdated(
    reports: &mut watch::Receiver<Vec<Report>>,
    outdated: &[(Address, Rank)],
    current: Option<&Address>,
) {
    let _ = reports
        .wait_for(|known| candidates(known, current) != outdated)
        .await;
}

/// The masters that Sentinels name, the most credible first.
fn candidates(reports: &[Report], current: Option<&Address>) -> Vec<(Address, Rank)> {
    // A failover takes the votes of a majority. While fewer answer, they may all be stale, so the
    // last word of the others counts too.
    let answering = reports
        .iter()
        .filter(|it| it.has_arrived() && it.failure.is_none());
    let has_majority = answering.count() * 2 > reports.len();
    let counted = reports
        .iter()
        .filter(|it| it.failure.is_none() || !has_majority);
    let mut candidates: Vec<(Address, Rank)> = Vec::new();
    for opinion in counted.filter_map(|report| report.opinion.as_ref()) {
        match candidates.iter_mut().find(|(at, _)| *at == opinion.master) {
            Some((_, (epoch, votes))) => (*epoch, *votes) = (opinion.epoch.max(*epoch), *votes + 1),
            None => candidates.push((opinion.master.clone(), (opinion.epoch, 1))),
        }
    }
    candidates.sort_by_key(|(master, rank)| Reverse((*rank, Some(master) == current)));
    candidates
}

/// The first candidate that is no replica. One that does not answer gives way only to its equals:
/// an outage is better than writes to a master that has been replaced.
async fn choose(topology: &Topology, candidates: &[(Address, Rank)]) -> Result<Address> {
    let mut silent: Option<&(Address, Rank)> = None;
    for candidate @ (address, rank) in candidates {
        if silent.is_some_and(|(_, better)| better > rank) {
            break;
        }
        match is_replica(topology, address).await {
            Ok(false) => return Ok(address.clone()),
            Ok(true) => {}
            Err(_) => silent = silent.or(Some(candidate)),
        }
    }
    silent.map(|(address, _)| address.clone()).ok_or_else(|| {
        let message = "the server that the Sentinels name as master is a replica";
        Error::new(ErrorKind::Unavailable, message)
    })
}

/// False if the user may run neither `ROLE` nor `INFO`.
async fn is_replica(topology: &Topology, address: &Address) -> Result<bool> {
    let Some(template) = topology.template() else {
        return Ok(false);
    };
    let connector = Connector::new(template.at(address), topology.config, &topology.home);
    let mut connection = connector.connect().await?;
    let role = redis::cmd("ROLE");
    let role = connector
        .answer(connection.send_packed_command(&role))
        .await?;
    if let Some([Value::BulkString(role), ..]) = role.as_sequence() {
        return Ok(role != b"master");
    }
    let mut info = redis::cmd("INFO");
    let info = connection.send_packed_command(info.arg("replication"));
    let info = redis::from_redis_value::<String>(connector.answer(info).await?);
    Ok(info.is_ok_and(|info| info.contains("role:slave")))
}
