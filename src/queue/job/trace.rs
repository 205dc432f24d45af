//! The spans of jobs, and the trace context that their headers carry.

use std::any::Any;
use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use tracing::field::Empty;

use super::encoding::Headers;
use super::id::JobId;
use crate::queue::produce::new_job::JobConfig;
use crate::queue::work::run::report::Verdict;
use crate::telemetry::OperationSpan;

type Carrier = HashMap<String, String>;
type Inject = dyn Fn(&mut Carrier) + Send + Sync;
type Attach = dyn Fn(&Carrier) -> Box<dyn Any> + Send + Sync;

/// The application's two hooks. See [`Queue::trace_context`](crate::queue::Queue::trace_context).
#[derive(Clone)]
pub(crate) struct TraceContext {
    pub(crate) inject: Arc<Inject>,
    pub(crate) attach: Arc<Attach>,
}

impl TraceContext {
    /// `config` with the headers of the current trace. Those that the job has already are kept.
    pub(crate) fn added_to<'a>(&self, config: &'a JobConfig) -> Cow<'a, JobConfig> {
        let (mut carrier, mut config) = (Carrier::new(), Cow::Borrowed(config));
        (self.inject)(&mut carrier);
        // Propagators write an empty `tracestate`, which alone should not make a job tracked.
        for (name, value) in carrier.into_iter().filter(|(_, value)| !value.is_empty()) {
            let headers = &mut config.to_mut().tracked.get_or_insert_default().headers;
            if headers.get(&name).is_none() {
                headers.insert(name, value);
            }
        }
        config
    }

    /// The context in `headers` is the current one until the result is dropped.
    pub(crate) fn attach(&self, headers: &Headers) -> Box<dyn Any> {
        let pairs = headers.iter();
        (self.attach)(&pairs.map(|(name, it)| (name.into(), it.into())).collect())
    }
}

debug_fields!(TraceContext, |_it|);

/// The span in which one attempt's handler runs.
pub(crate) fn job_span(queue: &str, group: &str, id: &JobId, attempt: u32) -> OperationSpan {
    OperationSpan::if_enabled(|| {
        tracing::info_span!(
            "job",
            queue,
            group,
            %id,
            attempt,
            pattern = "queue",
            name = queue,
            outcome = Empty,
            otel.name = format_args!("process {queue}"),
            otel.kind = "consumer",
            otel.status_code = Empty,
            "error.type" = Empty,
            messaging.system = "redis",
            messaging.operation.name = "process",
            "messaging.operation.type" = "process",
            messaging.destination.name = queue,
            messaging.consumer.group.name = group,
            messaging.message.id = %id,
        )
    })
}

pub(crate) fn end_job_span(span: &mut OperationSpan, verdict: &Verdict) {
    match verdict {
        Verdict::Failed(..) => span.end_in_error("failed", "Application"),
        Verdict::Undecodable(_) => span.end_in_error("failed", "Codec"),
        Verdict::Hopeless(_) => span.end_in_error("gave_up", "Application"),
        Verdict::Postponed(_) => span.end("postponed"),
        Verdict::Released => span.end("released"),
        _ => span.end("done"),
    }
}
