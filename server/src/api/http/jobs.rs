//! The routes that read jobs.

use futures_util::TryStreamExt;
use gpuinv_model::answers::jobs::JobDetails;
use gpuinv_proto::v1::{GetJobRequest, ListJobsRequest};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    endpoint::{Call, Endpoint, Gives, Reply, endpoint},
    output::{object, tables},
    parameters::{Filter, Names, Targets, Time, select, time_ms},
    schemas::named,
};
use crate::service::Lane;

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![
        endpoint("GET /v1/jobs", "list_jobs", Gives::LimitedRows(named("Job")), list),
        endpoint("GET /v1/jobs/{id}", "get_job", Gives::Object(named("JobDetails")), job),
    ]
}

/// The Slurm jobs, pods, leases and users that hold GPUs, or did, as `gpuinv jobs`.
#[derive(Deserialize, JsonSchema)]
struct Jobs {
    /// Only jobs that held any of these nodes or GPUs
    #[serde(default)]
    target: Targets,
    /// Only jobs that match, as in `running and user = ann`. If there are several, all must
    #[serde(default)]
    r#where: Filter,
    /// Only jobs that ran after this time
    since: Option<Time>,
    /// Only jobs that ran before this time
    until: Option<Time>,
    /// The fields to give. The default is all
    #[serde(default)]
    columns: Names,
    /// The fields to sort by. A leading `-` puts the highest first. The default is `start`
    #[serde(default)]
    sort: Names,
    /// Only this many: the newest, or with `sort` the first. The default and the most is 100,000
    limit: Option<u32>,
}

async fn list(call: Call, given: Jobs) -> Reply {
    let request = ListJobsRequest {
        selection: select(given.target, given.r#where, None),
        since_ms: time_ms(&call.service, given.since)?,
        until_ms: time_ms(&call.service, given.until)?,
        columns: given.columns.0,
        sort: given.sort.0,
        limit: given.limit,
    };
    let (parts, mut table) = (call.service.list_jobs(&call.caller, request).await?, tables());
    call.limited_rows(parts, |part| part.truncated, move |part| table(part.table)).await
}

/// A job, its GPUs, and what went wrong around it, as `gpuinv job`.
#[derive(Deserialize, JsonSchema)]
struct Job {
    /// The id of a Slurm job or a lease, or a pod's UID
    id: String,
}

async fn job(call: Call, given: Job) -> Reply {
    let (caller, request) = (call.caller.clone(), GetJobRequest { job: given.id });
    call.in_one_turn(Lane::Details, |service, text| async move {
        let (mut parts, mut job) =
            (service.get_job(&caller, request).await?, JobDetails::default());
        while let Some(part) = parts.try_next().await? {
            job.append(part);
        }
        object(&text, job.document())
    })
    .await
}
