//! Lists jobs, shows one, and takes the pods that a cluster declares.

#[cfg(test)]
mod tests;

use gpuinv_model::{Table, text::truncate};
use gpuinv_proto::v1::*;

use super::{
    Service,
    parts::{Answer, Lane},
    periods::{empty_period, reject_at_time},
    unreadable,
};
use crate::{
    auth::Caller,
    error::RequestError,
    ops::pods,
    query::jobs::{JobDetails, JobList, LiveJobs, MARGIN, WholeJob},
    state::jobs::job_key,
    store::EventQuery,
};

/// A longer list of the whole fleet queues with the other long reads.
const MAX_SHORT_LIST: u32 = 2_000;
/// Each node becomes a parameter of the query for events.
const MAX_NAMED_NODES: usize = 2_000;

impl Service {
    pub(crate) async fn list_jobs(
        &self,
        _: &Caller,
        mut request: ListJobsRequest,
    ) -> Answer<ListJobsResponse> {
        let selection = reject_at_time(request.selection.take())?;
        let is_short = request.limit.is_some_and(|limit| limit <= MAX_SHORT_LIST)
            && request.sort.is_empty()
            && selection.filter.is_empty();
        self.answer(if is_short { Lane::Pages } else { Lane::Past }, |service, sink| async move {
            let (fleet, now_ms) = (service.writer.fleet(), service.now_ms());
            let mut list = JobList::new(&fleet, selection, &request, now_ms)?;
            if list.period.is_empty() {
                return Err(empty_period());
            }
            let only_key = list.only_key();
            let live = LiveJobs::new(&fleet, only_key, now_ms);
            let keys = only_key.map_or_else(|| list.take(live.parts()), |key| vec![key]);
            service.whole_jobs(&live, &keys).await?.into_iter().for_each(|job| list.add(job));
            let mut pages = service.store.jobs(list.period.clone(), list.nodes());
            while only_key.is_none()
                && let Some(parts) = pages.next().await.map_err(unreadable)?
            {
                let keys = list.take_stored(&live, &parts);
                service.whole_jobs(&live, &keys).await?.into_iter().for_each(|job| list.add(job));
                if parts
                    .last()
                    .and_then(|(_, job)| job.end_ms)
                    .is_some_and(|it| list.is_full_before(it))
                {
                    break;
                }
            }
            let (Table { columns, rows }, truncated) = list.finish();
            sink.push_table(columns, rows, |table| ListJobsResponse { table, truncated })
        })
        .await
    }

    pub(crate) async fn get_job(
        &self,
        _: &Caller,
        request: GetJobRequest,
    ) -> Answer<GetJobResponse> {
        self.answer(Lane::Pages, |service, sink| async move {
            let (fleet, now_ms, id) =
                (service.writer.fleet(), service.now_ms(), request.job.trim());
            let key = job_key(id);
            let jobs =
                service.whole_jobs(&LiveJobs::new(&fleet, Some(key), now_ms), &[key]).await?;
            let job = jobs.iter().max_by_key(|job| job.start_ms).ok_or_else(|| {
                RequestError::NotFound(format!(
                    "no job '{}' has held a GPU; `gpuinv jobs` lists those that have",
                    truncate(id, 100)
                ))
            })?;
            let mut nodes = job.nodes();
            nodes.extend(job.nodes().into_iter().map(|node| fleet.ledger.present_name(node)));
            let are_few = nodes.len() <= MAX_NAMED_NODES;
            // A finding of the job's time may have closed at any time since.
            let query = EventQuery {
                period: job.start_ms - MARGIN..i64::MAX,
                revisions: (0, fleet.ledger.revision),
                kinds: vec![EventKind::Fault.into(), EventKind::FindingClosed.into()],
                nodes: nodes.into_iter().filter(|_| are_few).map(str::to_owned).collect(),
                newest_first: true,
            };
            let (mut details, mut pages) =
                (JobDetails::new(&fleet, job), service.store.events(&query));
            while let Some(events) = pages.next().await.map_err(unreadable)? {
                events.into_iter().for_each(|event| details.add_event(event));
            }
            let push =
                |Table { columns, rows }, part: fn(_) -> _| sink.push_table(columns, rows, part);
            push(details.job(now_ms), |job| GetJobResponse { job, ..Default::default() })?;
            push(details.cards(), |cards| GetJobResponse { cards, ..Default::default() })?;
            push(details.problems(), |problems| GetJobResponse { problems, ..Default::default() })
        })
        .await
    }

    pub(crate) async fn declare_pods(
        &self,
        _: &Caller,
        request: DeclarePodsRequest,
    ) -> Result<DeclarePodsResponse, RequestError> {
        self.apply(pods::declare, request).await.map(|()| DeclarePodsResponse {})
    }

    async fn whole_jobs(
        &self,
        live: &LiveJobs,
        keys: &[i64],
    ) -> Result<Vec<WholeJob>, RequestError> {
        Ok(live.merge(keys, self.store.jobs_by_key(keys).await.map_err(unreadable)?))
    }
}
