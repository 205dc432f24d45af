//! Counts decisions for the dashboard.

use std::sync::Arc;

use super::share::Share;
use crate::statistics::{Event, QuotaInUse};

/// A refusal counts only for the limiters that refused. A look at no cost is no request.
pub(super) fn record(shares: &[Share], is_allowed: bool) {
    let mut counted = None;
    for share in shares {
        let (tally, plan) = (&share.limiter.0.shared.tally, &share.budget.plan);
        // One key can be counted under several names.
        let is_counted = share.is_repeat && counted.is_some_and(|it| Arc::ptr_eq(it, tally));
        if !tally.is_on() || is_counted || share.cost == 0 || !(is_allowed || share.refuses()) {
            continue;
        }
        let quotas = plan.rules.iter().map(|rule| {
            let (base, counter) = (&share.budget.key, rule.counter_key(&share.budget.key));
            QuotaInUse {
                segment: counter.as_str()[base.as_str().len() + 1..].to_owned(),
                limit: rule.quota.limit,
                capacity: rule.quota.capacity(),
            }
        });
        tally.note_quotas(&plan.noted_in, quotas);
        match is_allowed {
            true => tally.count(Event::Allowed),
            false => tally.count_refusal(&share.budget.key),
        }
        counted = Some(tally);
    }
}
