//! One limiter of a layer, and how a request finds its key, quotas and cost there.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::request::Parts;

use crate::error::Result;
use crate::middleware::{Key, Rejection};
use crate::naming::Hiding;
use crate::rate_limit::engine::share::{Share, Shares};
use crate::rate_limit::limiter::RateLimiter;
use crate::rate_limit::quota::Quota;
use crate::rate_limit::quota::plan::Plan;

pub(super) type FromRequest<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;
type FoundQuotas = BoxFuture<'static, Result<Vec<Quota>>>;
type StartLookup = Arc<dyn Fn(&Parts, &[u8]) -> FoundQuotas + Send + Sync>;

#[derive(Clone)]
pub(super) struct Policy {
    pub(super) limiter: RateLimiter,
    pub(super) key: Arc<Key>,
    pub(super) quotas: Quotas,
    pub(super) cost: Cost,
}

#[derive(Clone)]
pub(super) enum Quotas {
    OfLimiter,
    Chosen(FromRequest<Vec<Quota>>),
    LookedUp(StartLookup),
}

#[derive(Clone)]
pub(super) enum Cost {
    OfLayer,
    Own(FromRequest<u64>),
    Estimate(FromRequest<u64>),
}

impl Policy {
    pub(super) fn new(limiter: RateLimiter, key: Key) -> Self {
        Self {
            key: limiter.0.shared.layer_keys.add(key),
            limiter,
            quotas: Quotas::OfLimiter,
            cost: Cost::OfLayer,
        }
    }

    /// Adds the request's share. A route's plan stands in for the limiter's usual one, but not for
    /// quotas that the request chooses. What a lookup finds is yet to be [chosen](choose).
    pub(super) fn add_share(
        &self,
        shares: &mut Shares,
        route: Option<Arc<Plan>>,
        request: &mut Parts,
    ) -> Result<Option<Lookup>, Rejection> {
        let key = self.key.extract_stored(request, Hiding::Possible)?;
        let has_route = route.is_some();
        let plan = route.map_or_else(|| self.limiter.plan_for(&[]), Ok)?;
        let mut share = Share::stored(&self.limiter, plan, &key);
        match &self.cost {
            Cost::OfLayer => {}
            Cost::Own(cost) => share.set_own_cost(cost(request)),
            Cost::Estimate(estimate) => share.set_estimate(estimate(request)),
        }
        let position = shares.len();
        shares.push(share);
        match &self.quotas {
            Quotas::OfLimiter => {}
            Quotas::Chosen(quotas) => choose(shares, position, has_route, &quotas(request))?,
            Quotas::LookedUp(look_up) => {
                let known = self.key.extract_known(request)?;
                return Ok(Some(Lookup {
                    position,
                    has_route,
                    quotas: look_up(request, &known),
                }));
            }
        }
        Ok(None)
    }
}

/// The quotas of the share at `position`, on their way.
pub(super) struct Lookup {
    position: usize,
    has_route: bool,
    quotas: FoundQuotas,
}

impl Lookup {
    pub(super) async fn apply(self, shares: &mut Shares) -> Result<()> {
        choose(shares, self.position, self.has_route, &self.quotas.await?)
    }
}

fn choose(shares: &mut Shares, position: usize, has_route: bool, quotas: &[Quota]) -> Result<()> {
    if quotas.is_empty() {
        return Ok(());
    }
    if has_route {
        shares.push(shares[position].clone());
    }
    let share = &mut shares[position];
    share.budget.plan = share.limiter.plan_for(quotas)?;
    Ok(())
}
