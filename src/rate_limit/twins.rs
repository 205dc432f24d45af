//! The other name under which a key may be counted.
//!
//! A layer stores what may be a secret as its digest. A limiter that knows no such layer stores it
//! in clear, as release 0.2 did too. Each looks at the other's name now and then, and while that
//! holds something it lacks, a request has to fit both.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::local_map::{Expiring, LocalMap};
use super::plan::Budget;
use super::request::{Item, Operation, Request};
use super::share::{Payment, Share, Shares};
use super::usage::{Usage, Usages};
use crate::client::KeyName;

/// How soon a name that is in use is looked at again.
const SOON: Duration = Duration::from_secs(1);
/// How soon an unused one is.
const RARELY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Twin {
    pub(super) key: KeyName,
    /// It is then written to only while it is ahead, so that it expires.
    pub(super) is_in_clear: bool,
}

/// What was last seen of the twins of a limiter's budgets.
#[derive(Default)]
pub(super) struct Twins(LocalMap<Sighting>);

#[derive(Clone, Copy)]
struct Sighting {
    counts: bool,
    until: Instant,
}

impl Expiring for Sighting {
    fn is_spent(&self, now: Instant) -> bool {
        self.until <= now
    }
}

/// A twin that has to be looked at.
pub(super) struct Doubt {
    /// Where the share is whose twin it is.
    position: usize,
    twin: Share,
    is_in_clear: bool,
}

pub(super) type Seen = Vec<(Doubt, Usages)>;

impl Twins {
    pub(super) fn forget(&self, budget: &Budget) {
        self.0.remove(budget);
    }
}

/// Adds the twins that are known to count, and gives those that are not known.
pub(super) fn add_known(shares: &mut Shares) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    for position in 0..shares.len() {
        let share = &mut shares[position];
        let Some(twin) = share.twin.take() else {
            continue;
        };
        let known = share
            .limiter
            .0
            .shared
            .twins
            .0
            .visit(&share.budget, |it| *it);
        match known.filter(|known| !known.is_spent(Instant::now())) {
            Some(known) if !known.counts => {}
            Some(_) => {
                let twin = share.renamed(twin.key);
                shares.push(twin);
            }
            None => doubts.push(Doubt {
                position,
                is_in_clear: twin.is_in_clear,
                twin: share.renamed(twin.key),
            }),
        }
    }
    doubts
}

/// Leaves out a twin that cannot be read. It is looked at again by the next request.
pub(super) async fn look_at(doubts: Vec<Doubt>) -> Seen {
    let look = async |doubt: Doubt| {
        let budget = doubt.twin.budget.clone();
        let request = Request::new(Operation::Peek, [Item { budget, units: 0 }]);
        let usages = doubt.twin.limiter.submit(request).await.ok()?.usages;
        Some((doubt, usages))
    };
    let seen = join_all(doubts.into_iter().map(look)).await;
    seen.into_iter().flatten().collect()
}

/// Adds the twins that turn out to count, and says whether there are any.
pub(super) fn add_seen(shares: &mut Shares, seen: Seen) -> bool {
    let (now, count) = (Instant::now(), shares.len());
    for (doubt, usages) in seen {
        let share = &shares[doubt.position];
        let paid = (share.payment != Payment::None).then_some(share.cost);
        let own_use = |rule: usize| {
            let used = share.usages.get(rule).filter(|_| doubt.is_in_clear);
            used.map_or(0, |own| own.used.saturating_sub(paid.unwrap_or(0)))
        };
        let is_ahead = |(rule, twin): (usize, &Usage)| twin.refuses() || twin.used > own_use(rule);
        let counts = usages.iter().enumerate().any(is_ahead);
        let is_in_use = counts || usages.iter().any(|twin| twin.used > 0);
        let until = now + if is_in_use { SOON } else { RARELY };
        let sighting = Sighting { counts, until };
        let known = &share.limiter.0.shared.twins.0;
        known.visit_or_add(&share.budget, now, || sighting, |it| *it = sighting);
        shares.extend(counts.then_some(doubt.twin));
    }
    shares.len() > count
}
