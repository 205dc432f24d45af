//! The calls in which a worker reports on its jobs.

use super::consumer::Consumer;
use super::entry::Pending;
use super::verdict::{Outcome, Verdict};
use crate::client::{Batch, LARGE, Script};
use crate::error::{Error, Result};

static ACKNOWLEDGE: Script = Script::new(lua!("queue/lua/work/acknowledge.lua"));
static REPORT: Script = Script::new(lua!("queue/lua/work/report.lua"));
static REPORT_TRACKED: Script = Script::new(lua!("queue/lua/work/report_tracked.lua"));

impl Consumer {
    /// Finishes jobs of one read, given in its order. With `None`, each needs a report of its own.
    pub(super) async fn acknowledge(&self, jobs: &[&Pending]) -> Option<Vec<Outcome>> {
        let first = jobs.first()?;
        if first.is_tracked() {
            let reports = Vec::from_iter(jobs.iter().map(|&job| (job, &Verdict::Done)));
            let outcomes = self.report(&reports, 0).await.ok()?;
            return outcomes.into_iter().map(Result::ok).collect();
        }
        let call = self.store.redis.script(&ACKNOWLEDGE, self.store.keys());
        let call = call.arg(self.arguments()).arg(first.source_argument());
        let call = jobs.iter().fold(call, |call, job| call.arg(&job.entry_id));
        let done = call.run_batch::<usize>().await.ok()?.min(jobs.len());
        let mut outcomes = vec![Outcome::Done; done];
        outcomes.resize(jobs.len(), Outcome::Lost);
        (done > 0).then_some(outcomes)
    }

    /// The jobs are all plain or all tracked. Redis has to move `size` bytes for them.
    async fn report(
        &self,
        reports: &[(&Pending, &Verdict)],
        size: usize,
    ) -> Result<Vec<Result<Outcome>>> {
        let (store, mut outcomes) = (&self.store, Vec::with_capacity(reports.len()));
        while let Some(rest @ [(first, _), ..]) = reports.get(outcomes.len()..) {
            let mut call = if first.is_tracked() {
                let call = store
                    .redis
                    .script(&REPORT_TRACKED, store.keys_with_tracked());
                call.arg(self.tracked_arguments())
            } else {
                store
                    .redis
                    .script(&REPORT, store.keys())
                    .arg(self.arguments())
            };
            for (job, verdict) in rest {
                let (verdict, detail) = verdict.arguments();
                call = call.arg((job.source_argument(), &job.entry_id, verdict, &*detail));
            }
            match call
                .expecting(size)
                .run_batch_of::<Vec<String>>(rest.len())
                .await
            {
                Ok(labels) if labels.is_empty() => return Err(Error::unexpected_reply()),
                Ok(labels) => outcomes.extend(labels.iter().map(|it| Outcome::from_label(it))),
                Err(error) if outcomes.is_empty() => return Err(store.explain(error)),
                Err(error) => outcomes.resize(reports.len(), Err(error)),
            }
        }
        Ok(outcomes)
    }
}

impl Batch for Consumer {
    type Request = (Pending, Verdict);
    type Reply = Result<Outcome>;

    const MAX_SIZE: usize = 256;

    fn size((job, verdict): &Self::Request) -> usize {
        match verdict {
            Verdict::Done => 0,
            Verdict::Progress(json) | Verdict::DoneWith(json) => json.len(),
            // The job is read only if it was lost, and a heartbeat must not wait in the bulk lane.
            Verdict::Running(_) => job.size.min(LARGE / 2),
            Verdict::Failed(reason) | Verdict::Hopeless(reason) | Verdict::Undecodable(reason) => {
                job.size + reason.len()
            }
            Verdict::Released | Verdict::Postponed(_) => job.size,
        }
    }

    async fn run(&self, reports: &mut [Self::Request]) -> Result<Vec<Self::Reply>> {
        let size = reports.iter().map(Self::size).sum();
        let reports = Vec::from_iter(reports.iter().map(|(job, verdict)| (job, verdict)));
        self.report(&reports, size).await
    }
}
