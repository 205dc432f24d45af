//! The layer and its options.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{request, response};
use http_body::Frame;
use tower_layer::Stack;

use super::config::Config;
use super::headers::HeaderFormat;
use super::policy::{Cost, Policy, Quotas};
use super::routes::{Route, Routes};
use crate::client::Redis;
use crate::error::{BoxError, Error, Result};
use crate::middleware::{Key, Options, OutboundLayer, layer_options, lookup_failed};
use crate::rate_limit::limiter::RateLimiter;
use crate::rate_limit::quota::Quota;

const OUTBOUND_MAX_WAIT: Duration = Duration::from_secs(30);

/// Answers 429, or `RESOURCE_EXHAUSTED` to gRPC, once a [`Key`] has used its [`Quota`].
///
/// Routes behind layers of one name share a budget, on all instances. While Redis fails, each
/// instance applies the quotas by itself. A quota or an option that is wrong gives 500; [`validate`](Self::validate) finds
/// it at once.
///
/// tower has an unrelated layer of this name, which slows down one service in one process.
///
/// A request that passes the same limit twice is charged once. An instance remembers up to 65,536
/// keys each for a limiter's refusals, leases, cancelled turns and fallback. Further keys go to
/// Redis, and in an outage they pass until others have made room.
#[derive(Clone)]
pub struct RateLimitLayer(pub(super) Arc<Config>);

impl RateLimitLayer {
    /// Holds each `key` to one quota, or to several of different windows.
    pub fn new(
        redis: &Redis,
        name: &str,
        quotas: impl IntoIterator<Item = Quota>,
        key: Key,
    ) -> Self {
        Self::from_limiter(RateLimiter::new(redis, name, quotas), key)
    }

    /// Counts requests by `key` in a limiter that the application also uses directly.
    pub fn from_limiter(limiter: RateLimiter, key: Key) -> Self {
        Self(Arc::new(Config::new(Policy::new(limiter, key))))
    }

    /// Also counts requests by `key` in another limiter, in the same decision. Unlike with stacked
    /// layers, a request that one refuses is charged to none.
    ///
    /// On a Cluster the key's text decides the slot. Keys in different slots, or on different
    /// handles, are charged at the same time, and refunded in a second round trip if one refuses.
    /// Until then another request can be refused for units that are about to come back. One
    /// decision may have 16 quotas.
    #[must_use]
    pub fn and(mut self, limiter: RateLimiter, key: Key) -> Self {
        self.config().others.push(Policy::new(limiter, key));
        self
    }

    /// Lets each request choose the quotas of the limiter added last, such as by its customer's
    /// plan. `None` or an empty list leaves the usual ones. They apply beside those of a route.
    ///
    /// What a key has used stays with it while the window and the algorithm are the same, and may
    /// exceed a lower limit. A token bucket keeps the units used if its window is an hour or more,
    /// which takes a second Redis key, and otherwise the fraction used. After a change of time
    /// zone, the units stay until the period has ended in the later zone.
    #[must_use]
    pub fn quotas_from<Q: IntoIterator<Item = Quota>>(
        self,
        choose: impl Fn(&request::Parts) -> Q + Send + Sync + 'static,
    ) -> Self {
        let choose = move |request: &request::Parts| Vec::from_iter(choose(request));
        self.set_quotas(Quotas::Chosen(Arc::new(choose)))
    }

    /// The same as [`quotas_from`](Self::quotas_from), for quotas that take time to find. `look_up`
    /// gets the request and its key as the client sent it, and runs for every request, so it should have a cache.
    ///
    /// An error refuses the request, whatever [`on_failure`](Self::on_failure) says: with 503 if it is
    /// an outage of Redis, and otherwise with 500.
    #[must_use]
    pub fn quotas_from_async<F, Q, E>(
        self,
        look_up: impl Fn(&request::Parts, &[u8]) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Q, E>> + Send + 'static,
        Q: IntoIterator<Item = Quota>,
        E: Into<BoxError> + 'static,
    {
        self.set_quotas(Quotas::LookedUp(Arc::new(move |request, key| {
            let lookup = look_up(request, key);
            async move {
                lookup
                    .await
                    .map(Vec::from_iter)
                    .map_err(|cause| lookup_failed("a quota", cause))
            }
            .boxed()
        })))
    }

    /// The units that each request takes, instead of one, from every limiter without a cost of its own.
    #[must_use]
    pub fn cost(self, units: u64) -> Self {
        let mut layer = self.cost_from(move |_| units);
        layer.config().fixed_cost = Some(units);
        layer
    }

    /// Works out each request's cost. One that can never fit is refused with 400.
    #[must_use]
    pub fn cost_from(
        mut self,
        cost: impl Fn(&request::Parts) -> u64 + Send + Sync + 'static,
    ) -> Self {
        self.config().cost_from = Some(Arc::new(cost));
        self.config().fixed_cost = None;
        self
    }

    /// Works out each request's cost for the limiter added last, in place of the common one.
    #[must_use]
    pub fn own_cost_from(
        mut self,
        cost: impl Fn(&request::Parts) -> u64 + Send + Sync + 'static,
    ) -> Self {
        self.last_policy().cost = Cost::Own(Arc::new(cost));
        self
    }

    /// Works out each request's [estimate](crate::rate_limit::Attempt::estimate) for the limiter added last.
    ///
    /// The handler settles it through its [`Decision`](crate::rate_limit::Decision), or the layer does with
    /// [`settle_from`](Self::settle_from) or [`settle_from_body`](Self::settle_from_body).
    ///
    /// An estimate is given back if an inner layer of this crate answers without the handler, as
    /// with a replay, a cache hit or a refusal.
    #[must_use]
    pub fn estimate_from(
        mut self,
        estimate: impl Fn(&request::Parts) -> u64 + Send + Sync + 'static,
    ) -> Self {
        self.last_policy().cost = Cost::Estimate(Arc::new(estimate));
        self
    }

    /// Settles the estimates, before the response is sent, if `cost` finds the real cost in its head.
    ///
    /// Where no limiter has an estimate, the cost of the limiter added last is one. The costs that
    /// several calls find add up. A failed gRPC call looks as it does to [`refund_if`](Self::refund_if).
    #[must_use]
    pub fn settle_from(
        mut self,
        cost: impl Fn(&response::Parts) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        self.config().settle_from.push(Arc::new(cost));
        self.settling()
    }

    /// Adds up the `cost` of the response's data and trailers as they are sent, and settles the
    /// estimates at that sum when the body ends or its client goes away.
    ///
    /// If `cost` gives `None` for every frame, the estimates stay. Otherwise it is like
    /// [`settle_from`](Self::settle_from).
    #[must_use]
    pub fn settle_from_body(
        mut self,
        cost: impl Fn(&Frame<Bytes>) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        self.config().settle_from_body.push(Arc::new(cost));
        self.settling()
    }

    /// Lets a request [wait](crate::rate_limit::Attempt::wait) for its turn for up to this long. One that would
    /// have to wait longer is refused at once. By default no request waits.
    #[must_use]
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.config().max_wait = Some(max_wait);
        self
    }

    /// This layer for a client, such as hyper's or a tonic `Channel`, that must keep to an upstream's
    /// quota. Call it last.
    ///
    /// Calls wait for their turn, for 30 seconds unless [`max_wait`](Self::max_wait) is set, and a
    /// refusal is an [error](OutboundLayer). When the upstream refuses with `Retry-After` or its like, or
    /// sends gRPC's pushback, the first limiter's key pauses on all instances, for a day at most.
    /// Responses get no headers, unless [`headers`](Self::headers) asks for them.
    ///
    /// # Pauses
    ///
    /// | Response | With |
    /// |---|---|
    /// | 403, 429 or 503 | `Retry-After`, `retry-after-ms` or `x-ms-retry-after-ms` |
    /// | the same, without those | a reset whose remaining count is 0: `X-RateLimit-Reset`, `X-Rate-Limit-Reset`, `RateLimit-Reset`, `X-RateLimit-Reset-After`, `x-ratelimit-reset-tokens` and their like, or `RateLimit: "api";r=0;t=30`. A 429 needs no count |
    /// | gRPC | `grpc-retry-pushback-ms` |
    ///
    /// A time may be seconds, a Unix time in seconds or milliseconds, an HTTP or RFC 3339 date, or
    /// a duration such as `6m0s`. Dates are compared with the response's own `Date`.
    ///
    /// Other calls wait for the end of the pause, or fail if it is beyond their `max_wait`. That
    /// includes a `RateLimiter` of the same name and windows, whose `reset` ends the pause. A call
    /// that waits asks Redis once more about 50 ms before its turn, and pays for a new turn if a
    /// pause has begun. During an outage, a pause holds only in the instance that heard of it.
    ///
    /// # Missed turns
    ///
    /// A stalled process would let many calls go together. So a call that may have missed its turn
    /// books another, twice at most. A turn is missed after 50 ms or a twentieth of the window,
    /// whichever is longer, plus twice the usual round trip. Quotas with longer windows are not
    /// charged again.
    #[must_use]
    pub fn outbound(mut self) -> Stack<Self, OutboundLayer> {
        let config = self.config();
        config.is_outbound = true;
        config.max_wait.get_or_insert(OUTBOUND_MAX_WAIT);
        Stack::new(self, OutboundLayer::new())
    }

    /// Gives the cost back, before the response is sent, if `predicate` is true of it. Each call
    /// adds a predicate.
    ///
    /// A gRPC call is judged when it ends. One that failed has its code's HTTP status, such as 401
    /// for `UNAUTHENTICATED`, and a `grpc-status` header.
    ///
    /// Requests count while they run, so many concurrent ones can exceed the quota and block the
    /// key. One that is cancelled, or whose service fails, is not refunded. An estimate is settled
    /// at 0.
    #[must_use]
    pub fn refund_if(
        mut self,
        predicate: impl Fn(&response::Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.config().refund_if.push(Arc::new(predicate));
        self
    }

    /// Chooses the response headers that describe the quotas.
    #[must_use]
    pub fn headers(mut self, format: HeaderFormat) -> Self {
        self.config().headers = Some(format);
        self
    }

    /// Counts and reports, but refuses nothing and sends no headers. Metrics, `debug` events and
    /// the [`Decision`](crate::rate_limit::Decision) show what would have been refused.
    #[must_use]
    pub fn shadow(mut self, is_shadow: bool) -> Self {
        self.config().is_shadow = is_shadow;
        self
    }

    /// [`RateLimiter::fallback`] for the limiter added last, in place of its usual quotas, such as
    /// one instance's part of them. During an outage it comes before [`on_failure`](Self::on_failure),
    /// which still applies to the other limiters.
    #[must_use]
    pub fn fallback(self, quota: Quota) -> Self {
        self.map_last_limiter(|limiter| limiter.fallback(quota))
    }

    /// [`RateLimiter::leased`] for the limiter added last.
    #[must_use]
    pub fn leased(self, max_block: u64) -> Self {
        self.map_last_limiter(|limiter| limiter.leased(max_block))
    }

    /// [`RateLimiter::refusal_ttl`] for the limiter added last.
    #[must_use]
    pub fn refusal_ttl(self, ttl: Duration) -> Self {
        self.map_last_limiter(|limiter| limiter.refusal_ttl(ttl))
    }

    layer_options!();

    /// This layer, or the error that its quotas or options would give every request. An option
    /// that can never take effect is an error too.
    pub fn validate(self) -> Result<Self> {
        self.check().map(|()| self)
    }

    /// The first limiter: to replace its quotas, or to peek at or reset a key.
    pub fn limiter(&self) -> &RateLimiter {
        &self.0.first.limiter
    }

    /// Gives routes their own quotas and budgets in the first limiter, in place of its usual ones.
    /// Each call replaces the table, for all clones of this layer. After an error the old one stays.
    ///
    /// A route is an axum route such as `/orders/{id}`, a gRPC method such as `/shop.Orders/Pay`,
    /// or a path. It may name a method, as in `POST /orders`, and then comes before the same route
    /// without one. Inside `nest` it may leave out the prefix, as the request's URI does there.
    /// Routes that are not listed share the usual budget. One that could never apply,
    /// such as `/orders/:id` or `/orders/*`, is a [`Config`](crate::ErrorKind::Config) error.
    ///
    /// `GET` covers `HEAD`. Inside an axum router a pattern applies to the route that axum chose,
    /// and elsewhere the most specific pattern that fits the path applies. A path comes before a
    /// pattern, and `/admin/{*rest}` covers all below it that is not listed. A route may have 1,024
    /// bytes.
    pub fn set_route_quotas<R: Into<String>, Q: IntoIterator<Item = Quota>>(
        &self,
        routes: impl IntoIterator<Item = (R, Q)>,
    ) -> Result<()> {
        let current = self.0.routes.load();
        let mut plans = Routes::default();
        for (route, quotas) in routes {
            let text = route.into();
            let route = Route::parse(text.trim())?;
            let wrong = |flaw: &str| Error::config(format!("the route {:?}: {flaw}", text.trim()));
            let plan = self
                .limiter()
                .new_plan(&route.stored(), &Vec::from_iter(quotas))
                .map_err(|error| wrong(&error.to_string()))?;
            let cost = self.0.fixed_cost_of(&self.0.first);
            if !plan.refuses_all() && cost.is_some_and(|cost| cost > plan.capacity) {
                return Err(wrong("the layer's `cost` can never fit its quotas"));
            }
            // An unchanged route keeps its leases and the fallback's counts.
            let unchanged = (current.get(&route)).filter(|old| old.quotas().eq(plan.quotas()));
            plans
                .add(&route, unchanged.unwrap_or(&plan))
                .map_err(wrong)?;
        }
        self.0.routes.store(Arc::new(plans));
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn config(&mut self) -> &mut Config {
        let config = Arc::make_mut(&mut self.0);
        config.options.reopen();
        config
    }

    fn settling(mut self) -> Self {
        let config = self.config();
        config.settled.get_or_insert(config.others.len());
        self
    }

    fn options_mut(&mut self) -> &mut Options {
        &mut self.config().options
    }

    fn last_policy(&mut self) -> &mut Policy {
        let config = self.config();
        config.others.last_mut().unwrap_or(&mut config.first)
    }

    fn set_quotas(mut self, quotas: Quotas) -> Self {
        self.last_policy().quotas = quotas;
        self.map_last_limiter(RateLimiter::expecting_chosen_plans)
    }

    fn map_last_limiter(mut self, change: impl FnOnce(RateLimiter) -> RateLimiter) -> Self {
        let policy = self.last_policy();
        policy.limiter = change(policy.limiter.clone());
        self
    }
}

debug_fields!(RateLimitLayer, |it| limiter: it.limiter(), options: it.0.options);
