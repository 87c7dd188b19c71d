//! Asks the server for jobs.

use gpuinv_client::Client;
use gpuinv_model::Table;
use gpuinv_proto::v1::ListJobsRequest;

/// The jobs, and whether the limit has left some out.
pub(crate) async fn list(
    client: &Client,
    request: ListJobsRequest,
) -> anyhow::Result<(Table, bool)> {
    let (mut table, mut truncated) = (Table::default(), false);
    for part in client.parts(client.jobs().list_jobs(request)).await? {
        table.append(part.table.unwrap_or_default());
        truncated = part.truncated;
    }
    Ok((table, truncated))
}
