//! Decides what to do about a request that found no fresh response.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use tokio::time::{Instant, timeout};

use super::engine::Engine;
use super::entry::{Hit, Stored};
use super::lookup::Lookup;
use super::policy::reuse::Reuse;
use super::policy::storage::Credentials;
use super::policy::variant::{self, Audience};
use super::report::{Outcome, Reason};
use crate::cache::store::{Entry, Fill, Found, Turn};
use crate::error::Result;

/// A request waits once to learn what the response varies by, and once for its own variant.
const MAX_WAITS: usize = 2;

pub(super) enum Plan {
    Reply(Hit, Outcome),
    ReplyAndRefresh(Hit),
    /// The client forbids forwarding.
    NotCached,
    Forward(Box<Forwarding>),
}

pub(super) struct Forwarding {
    pub(super) reason: Reason,
    /// Without it nothing is stored.
    pub(super) fill: Option<Fill<Stored>>,
    /// The response that needs validating.
    pub(super) stale: Option<Hit>,
    /// When the [`Stored::Pass`] that was found should be stored again.
    pub(super) pass_due: Option<Instant>,
    pub(super) found_at: Instant,
}

impl Engine {
    pub(super) async fn plan(
        &self,
        lookup: &Lookup,
        request: &HeaderMap,
        mut found: Found<Stored>,
    ) -> Result<Plan> {
        let selects = lookup.selector(request);
        let query = lookup.query(&selects);
        let mut patience = self.settings.store.max_wait;
        let mut waits = 0;
        let mut forwarding = loop {
            let mut forwarding = Forwarding::after(&found);
            if let Some(plan) = forwarding.shortcut(lookup) {
                return Ok(plan);
            }
            if lookup.wishes_for(|wishes| wishes.only_if_cached) {
                return Ok(Plan::NotCached);
            }
            if !forwarding.may_store(lookup) {
                return Ok(Plan::Forward(forwarding));
            }
            if waits == MAX_WAITS || !is_worth_sharing(lookup, &found) {
                break forwarding;
            }
            let known = forwarding.stale.as_ref();
            let flight = flight(lookup, request, known, found.other_variant.as_ref());
            match timeout(patience, self.store.fill(query, &flight)).await {
                Ok(Turn::Fill(fill)) => {
                    forwarding.fill = Some(fill);
                    break forwarding;
                }
                Ok(Turn::Filled(entry)) => match Hit::of(&entry) {
                    Some(hit) => {
                        return Ok(Plan::Reply(hit, Outcome::Collapsed(forwarding.reason)));
                    }
                    None => found.entry = Some(entry),
                },
                Ok(Turn::Unsuitable) => found = self.store.get(query).await?,
                Ok(Turn::Failed(_)) => match forwarding.cover_for_error(lookup) {
                    Some(hit) => {
                        return Ok(Plan::Reply(hit, Outcome::StaleOnError(forwarding.reason)));
                    }
                    None => break forwarding,
                },
                Err(_) => break forwarding,
            }
            patience = patience.saturating_sub(forwarding.found_at.elapsed());
            waits += 1;
        };
        let fill = match forwarding.fill.take() {
            Some(fill) => fill,
            None => self.store.fill_alone(query).await,
        };
        if let Some(error) = fill.failure()
            && self.settings.options.tolerate(error.clone()).is_err()
        {
            return Err(error.clone());
        }
        forwarding.fill = Some(fill);
        Ok(Plan::Forward(forwarding))
    }
}

impl Forwarding {
    fn after(found: &Found<Stored>) -> Box<Self> {
        let now = Instant::now();
        let stale = found.entry.as_ref().and_then(Hit::of);
        let pass = found.entry.as_ref().filter(|_| stale.is_none());
        let until_due = |pass: &Entry<Stored>| (pass.fresh_for() / 2).saturating_sub(pass.age());
        Box::new(Self {
            reason: match (&stale, &found.other_variant) {
                (Some(hit), _) if hit.age < hit.cached.terms.lifetime => Reason::Request,
                (Some(_), _) => Reason::Stale,
                (None, Some(label)) if !variant::names_of(label).is_empty() => Reason::VaryMiss,
                (None, _) => Reason::UriMiss,
            },
            fill: None,
            pass_due: pass.and_then(|pass| now.checked_add(until_due(pass))),
            stale,
            found_at: now,
        })
    }

    /// The plan, if the response that was found will do.
    fn shortcut(&mut self, lookup: &Lookup) -> Option<Plan> {
        let hit = self.stale.as_ref()?;
        let plan: fn(Hit) -> Plan = match hit.cached.terms.reuse(hit.age, lookup.wishes()) {
            Reuse::Fresh => |hit| Plan::Reply(hit, Outcome::Hit),
            Reuse::Stale => |hit| Plan::Reply(hit, Outcome::StaleHit),
            Reuse::WhileRevalidating if self.may_store(lookup) => Plan::ReplyAndRefresh,
            Reuse::WhileRevalidating | Reuse::AfterValidation => return None,
        };
        self.stale.take().map(plan)
    }

    fn may_store(&self, lookup: &Lookup) -> bool {
        // Most responses to signed-in users are never stored, so they are spared the round trips.
        let is_hopeless = lookup.credentials != Credentials::None
            && self.pass_due.is_some_and(|due| due > self.found_at);
        !lookup.is_head && !is_hopeless && !lookup.wishes_for(|wishes| wishes.no_store)
    }

    /// The stale response, if it may be sent now in place of a failure.
    pub(super) fn cover_for_error(&mut self, lookup: &Lookup) -> Option<Hit> {
        let mut hit = self.stale.take()?;
        hit.age = hit.age.saturating_add(self.found_at.elapsed());
        let covers = hit.cached.terms.covers_error(hit.age, lookup.wishes());
        covers.then_some(hit)
    }
}

/// Whether one call to the inner service is likely to answer all requests like this one.
fn is_worth_sharing(lookup: &Lookup, found: &Found<Stored>) -> bool {
    // What is fresh here is a pass, or a response that this client refuses.
    let has_expired =
        |entry: &Entry<Stored>| !entry.is_fresh() && entry.fresh_for() > Duration::ZERO;
    found.entry.as_ref().is_none_or(has_expired)
        && !lookup.has_range
        && !lookup.wishes_for(|wishes| wishes.no_cache || wishes.max_age.is_some())
}

/// Names the requests that wait for each other: those that are expected to get the same variant.
pub(super) fn flight(
    lookup: &Lookup,
    request: &HeaderMap,
    stale: Option<&Hit>,
    other_variant: Option<&Bytes>,
) -> Vec<u8> {
    stale.map_or_else(
        || {
            let names = other_variant.map_or(&[][..], |label| variant::names_of(label));
            variant::label(Audience::like(lookup.credentials), names, request)
        },
        |hit| hit.cached.label(request),
    )
}
