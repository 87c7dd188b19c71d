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

/// The line starts with the word that decides the exit status of `gpuinv-agent health`.
fn verdict(standing: &GetStandingResponse) -> Result<String, String> {
    if standing.stale {
        return Err("the server has no fresh report of this node".to_owned());
    }
    let cordon = standing.cordons.first();
    // A cordon weighs more than a warning, and less than a critical finding.
    let worst = standing.findings.first();
    if let Some(finding) = worst.filter(|it| cordon.is_none() || it.severity() == Health::Critical)
    {
        let place = finding.pci.as_ref().map(|pci| format!("{pci}: ")).unwrap_or_default();
        let others = match standing.findings.len() - 1 {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        return Ok(format!("{}: {place}{}{others}", finding.severity().name(), finding.summary));
    }
    Ok(match cordon {
        Some(cordon) => format!("cordoned: {} ({})", cordon.reason, cordon.author),
        None => "ok".to_owned(),
    })
}
