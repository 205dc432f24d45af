//! Counts decisions for the dashboard.

use std::sync::Arc;

use super::share::Share;
use crate::client::KeyName;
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
        let quotas = plan.rules.iter().map(|rule| QuotaInUse {
            segment: rule.counter_key(&KeyName::of_channel("")).as_str()[1..].to_owned(),
            limit: rule.quota.limit,
            capacity: rule.quota.capacity(),
        });
        tally.note_quotas(&plan.noted_in, quotas);
        match is_allowed {
            true => tally.count(Event::Allowed),
            false => tally.count_refusal(&share.budget.key),
        }
        counted = Some(tally);
    }
}
