//! Asks the server how this node stands, and puts that into one line.

use std::time::Duration;

use gpuinv_proto::{
    Access, status_cause,
    v1::{
        GetStandingRequest, GetStandingResponse, Health, agent_service_client::AgentServiceClient,
    },
};
use tokio::time::timeout;

/// Slurm gives a health check a minute.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

/// The error says why it is not known.
pub(crate) async fn ask(access: Access, node: String) -> Result<String, String> {
    let ask = async {
        let mut client =
            AgentServiceClient::new(access.connect().await.map_err(|error| error.to_string())?);
        let standing = client.get_standing(GetStandingRequest { node }).await;
        verdict(standing.map_err(|status| status_cause(&status))?.get_ref())
    };
    timeout(ANSWER_TIMEOUT, ask)
        .await
        .unwrap_or_else(|_| Err("the server does not answer".to_owned()))
}

fn verdict(standing: &GetStandingResponse) -> Result<String, String> {
    let worst = standing.findings.first().map(|finding| {
        let place = finding.pci.as_ref().map(|pci| format!("{pci}: ")).unwrap_or_default();
        let others = Some(standing.findings.len() - 1)
            .filter(|&count| count > 0)
            .map(|count| format!(" (and {count} more)"));
        (
            finding.severity(),
            format!(
                "{}: {place}{}{}",
                finding.severity().name(),
                finding.summary,
                others.unwrap_or_default()
            ),
        )
    });
    match (worst, standing.cordons.first()) {
        _ if standing.stale => Err("the server has no fresh report of this node".to_owned()),
        (Some((Health::Critical, line)), _) | (Some((_, line)), None) => Ok(line),
        (_, Some(cordon)) => Ok(format!("cordoned: {} ({})", cordon.reason, cordon.author)),
        (None, None) => Ok("ok".to_owned()),
    }
}
