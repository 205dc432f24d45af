//! The names in Redis under which a key is counted.
//!
//! A layer stores what may be a secret as its digest. A limiter that knows no such layer stores it
//! in clear, as release 0.2 did too. Each looks at the other's name, the twin, now and then. While
//! that holds something it lacks, a request has to fit both.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use smallvec::SmallVec;

use super::request::Operation;
use super::share::{Payment, Share, Shares};
use crate::client::{KeyName, digest};
use crate::naming::{Hiding, Names, other_spelling};
use crate::rate_limit::limiter::RateLimiter;
use crate::rate_limit::local::map::{Expiring, LocalMap};
use crate::rate_limit::quota::plan::Budget;
use crate::rate_limit::usage::{Usage, Usages};

/// How soon a name that is in use is looked at again.
const SOON: Duration = Duration::from_secs(1);
/// How soon an unused one is.
const RARELY: Duration = Duration::from_secs(60);

/// A key as the application knows it.
pub(crate) type Known = SmallVec<[u8; 32]>;

/// Puts each share under the names that layers count its key by.
pub(crate) fn stored(known: impl IntoIterator<Item = (Share, Known)>) -> Shares {
    let mut shares = Shares::new();
    for (share, known) in known {
        let (limiter, spelled) = (&share.limiter, other_spelling(&known));
        let twin = |name: &[u8], is_in_clear| {
            let key = limiter.key_name(name);
            Box::new(Twin { key, is_in_clear })
        };
        let first = shares.len();
        let mut add = |name: &[u8], twin| {
            let mut named = share.renamed(limiter.key_name(name));
            (named.twin, named.is_repeat) = (twin, shares.len() > first);
            shares.push(named);
        };
        for spelling in std::iter::once(&known[..]).chain(spelled.as_deref()) {
            let layers = limiter
                .0
                .shared
                .layer_keys
                .stored_as(spelling, Hiding::Possible);
            if layers.is_empty() {
                let hidden = (Hiding::Possible.hides(false, spelling)).then(|| digest(spelling));
                add(spelling, hidden.map(|name| twin(name.as_bytes(), false)));
            }
            for likeliest in layers.iter().filter_map(|forms| forms.first()) {
                let clear = likeliest.other_name.as_deref().unwrap_or(spelling);
                let clear = Some(clear).filter(|clear| *clear != likeliest.name);
                add(&likeliest.name, clear.map(|name| twin(name, true)));
            }
        }
    }
    shares
}

/// Wherever a layer or a limiter may have counted `known`.
pub(crate) fn all_names(limiter: &RateLimiter, known: &[u8]) -> Names {
    let layer_keys = &limiter.0.shared.layer_keys;
    let mut names = layer_keys.names(known, Hiding::Possible);
    let forms = layer_keys.stored_as(known, Hiding::Possible).into_iter();
    names.extend(forms.flatten().filter_map(|form| form.other_name));
    names.push(digest(known).into());
    names.sort_unstable();
    names.dedup();
    names
}

#[derive(Clone)]
pub(crate) struct Twin {
    pub(crate) key: KeyName,
    /// It is then written to only while it is ahead, so that it expires.
    pub(crate) is_in_clear: bool,
}

/// What was last seen of the twins of a limiter's budgets.
#[derive(Default)]
pub(crate) struct Twins(LocalMap<Sighting>);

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
pub(crate) struct Doubt {
    /// Where the share is whose twin it is.
    position: usize,
    twin: Share,
    is_in_clear: bool,
}

pub(crate) type Seen = Vec<(Doubt, Usages)>;

impl Twins {
    pub(crate) fn forget(&self, budget: &Budget) {
        self.0.remove(budget);
    }
}

/// Adds the twins that are known to count, and gives those that are not known.
pub(crate) fn add_known(shares: &mut Shares) -> Vec<Doubt> {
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
pub(crate) async fn look_at(doubts: Vec<Doubt>) -> Seen {
    let look = |doubt: Doubt| async move {
        let request = doubt.twin.request(Operation::Peek, 0);
        let usages = doubt.twin.limiter.submit(request).await.ok()?.usages;
        Some((doubt, usages))
    };
    let seen = join_all(doubts.into_iter().map(look)).await;
    seen.into_iter().flatten().collect()
}

/// Adds the twins that turn out to count, and says whether there are any.
pub(crate) fn add_seen(shares: &mut Shares, seen: Seen) -> bool {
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
