//! What the layer does once the inner service has answered: it refunds, settles and pauses.

use std::sync::Arc;

use futures_util::FutureExt;
use http::{HeaderMap, Response, response};

use super::config::Config;
use super::{headers, upstream};
use crate::middleware::{Rejection, ResponseBody, grpc};
use crate::rate_limit::decision::Decision;
use crate::rate_limit::engine::charge::Charge;

/// A gRPC call whose outcome is yet to come, in its trailers.
struct Unjudged {
    charge: Charge,
    head: response::Parts,
}

impl Config {
    /// `has_begun` is false if an inner layer has answered without calling the handler.
    pub(super) async fn finish<R>(
        self: Arc<Self>,
        charge: Charge,
        mut decision: Decision,
        response: Response<R>,
        has_begun: bool,
    ) -> Response<ResponseBody<R>> {
        let (mut head, body) = response.into_parts();
        // A refusal by an inner layer is not the upstream's.
        let is_upstream = self.is_outbound && head.extensions.get::<Rejection>().is_none();
        let obeying = (charge.shares.first()).filter(|_| is_upstream && !self.is_shadow);
        if let Some(share) = obeying
            && let Some(period) = upstream::pause_in_head(head.status, &head.headers)
        {
            let _ = share.pause(period).await;
        }
        let has_trailers = grpc::ends_in_trailers(&head.headers);
        let obeying = obeying.cloned();

        let cost = match has_begun {
            true => grpc::with_outcome(&head, None, |head| self.cost_in(head)),
            false => Some(0),
        };
        let mut unjudged = None;
        if has_trailers && !self.refund_if.is_empty() {
            // This is what a call pays if it never ends.
            cost.filter(|_| self.settles())
                .inspect(|&cost| decision.add_cost(cost));
            let head = head.clone();
            unjudged = Some(Unjudged { charge, head });
        } else {
            let is_refunded = self.is_refunded(&head, None);
            adjust(&charge, &mut decision, is_refunded, cost).await;
        }
        headers::merge(self.render(&decision), &mut head.headers);

        let reads_body = cost.is_none() && !self.settle_from_body.is_empty();
        if !reads_body && obeying.is_none() && unjudged.is_none() {
            return Response::from_parts(head, ResponseBody::inner(body));
        }
        // The body retains the decision, which settles what was added to it when it is dropped.
        let body = ResponseBody::observed(body, move |frame| {
            for cost_of in self.settle_from_body.iter().filter(|_| reads_body) {
                cost_of(frame).inspect(|&units| decision.add_cost(units));
            }
            let trailers = frame.trailers_ref()?;
            if let Some((share, period)) = obeying.as_ref().zip(upstream::grpc_pushback(trailers)) {
                share.pause(period);
            }
            let Unjudged { charge, head } = unjudged.take()?;
            let (is_refunded, mut decision) =
                (self.is_refunded(&head, Some(trailers)), decision.clone());
            Some(async move { adjust(&charge, &mut decision, is_refunded, cost).await }.boxed())
        });
        Response::from_parts(head, body)
    }

    fn is_refunded(&self, head: &response::Parts, trailers: Option<&HeaderMap>) -> bool {
        let any = |head: &response::Parts| self.refund_if.iter().any(|is_true| is_true(head));
        !self.refund_if.is_empty() && grpc::with_outcome(head, trailers, any)
    }

    fn cost_in(&self, head: &response::Parts) -> Option<u64> {
        let costs = self.settle_from.iter().filter_map(|cost| cost(head));
        costs.reduce(u64::saturating_add)
    }

    pub(super) fn render(&self, decision: &Decision) -> headers::Headers {
        if self.is_shadow {
            return Vec::new();
        }
        self.header_format().render(&decision.usages)
    }
}

/// After a failure the request stays counted, as its headers then say.
async fn adjust(charge: &Charge, decision: &mut Decision, is_refunded: bool, cost: Option<u64>) {
    if is_refunded {
        decision.update(Box::pin(charge.refund()).await);
    }
    if let Some(cost) = if is_refunded { Some(0) } else { cost }
        && let Ok(usages) = Box::pin(decision.settle_where(cost, |_| true)).await
    {
        decision.update(usages);
    }
}
