//! What the layer does once the inner service has answered: it refunds, settles and pauses.

use std::sync::Arc;

use http::{Response, response};

use super::charge::Charge;
use super::config::Config;
use super::decision::Decision;
use super::share::Share;
use super::{headers, upstream};
use crate::middleware::{Rejection, ResponseBody};

impl Config {
    pub(super) async fn finish<R>(
        &self,
        charge: Charge,
        mut decision: Decision,
        response: Response<R>,
        is_grpc: bool,
    ) -> Response<ResponseBody<R>> {
        let (mut head, body) = response.into_parts();
        // A refusal by an inner layer is not the upstream's.
        let is_upstream = self.is_outbound && head.extensions.get::<Rejection>().is_none();
        let obeying = charge
            .shares
            .first()
            .filter(|_| is_upstream && !self.is_shadow);
        if let Some(share) = obeying
            && let Some(period) = upstream::pause_in_head(head.status, &head.headers)
        {
            let _ = share.pause(period).await;
        }
        self.adjust(&charge, &mut decision, &head).await;
        headers::merge(self.render(&decision), &mut head.headers);

        let body = self.observe(body, decision, obeying.filter(|_| is_grpc).cloned());
        Response::from_parts(head, body)
    }

    /// After a failure the request stays counted, as its headers then say.
    async fn adjust(&self, charge: &Charge, decision: &mut Decision, head: &response::Parts) {
        let real_cost = if (self.refund_if.as_ref()).is_some_and(|is_refunded| is_refunded(head)) {
            decision.update(Box::pin(charge.refund()).await);
            Some(0)
        } else {
            self.settle_from.as_ref().and_then(|cost| cost(head))
        };
        if let Some(cost) = real_cost
            && let Ok(usages) = Box::pin(decision.settle_where(cost, |_| true)).await
        {
            decision.update(usages);
        }
    }

    /// The body retains the decision, which settles what was added to it when it is dropped.
    fn observe<R>(&self, body: R, decision: Decision, obeying: Option<Share>) -> ResponseBody<R> {
        let cost_of = self.settle_from_body.as_ref().map(Arc::clone);
        if cost_of.is_none() && obeying.is_none() {
            return ResponseBody::inner(body);
        }
        ResponseBody::observed(body, move |frame| {
            if let Some(units) = cost_of.as_ref().and_then(|cost_of| cost_of(frame)) {
                decision.add_cost(units);
            }
            if let Some(share) = &obeying
                && let Some(period) = frame.trailers_ref().and_then(upstream::grpc_pushback)
            {
                share.pause(period);
            }
            None
        })
    }

    pub(super) fn render(&self, decision: &Decision) -> headers::Headers {
        if self.is_shadow {
            return Vec::new();
        }
        self.headers.render(&decision.usages)
    }
}
