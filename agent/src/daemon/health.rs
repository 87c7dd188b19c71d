//! Fetches this node's health from the server, for `gpuinv-agent health`.

use std::time::Duration;

use gpuinv_proto::{
    Access, status_cause,
    v1::{
        GetStandingRequest, GetStandingResponse, Health, agent_service_client::AgentServiceClient,
    },
};
use tokio::time::timeout;

/// The limit for the whole request. Slurm allows a health check one minute.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

/// The node's health. The control socket carries it as the line `LEVEL` or `LEVEL: details`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Level {
    Ok,
    Warning,
    Critical,
    Cordoned,
    Unknown,
}

impl Level {
    fn keyword(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Critical => "critical",
            Self::Cordoned => "cordoned",
            Self::Unknown => "unknown",
        }
    }

    pub(crate) fn encode(self, details: &str) -> String {
        format!("{}: {details}", self.keyword())
    }

    pub(crate) fn decode(line: &str) -> Self {
        let known = [Self::Ok, Self::Warning, Self::Critical, Self::Cordoned];
        let keyword = line.split_once(':').map_or(line, |(keyword, _)| keyword);
        known.into_iter().find(|level| level.keyword() == keyword).unwrap_or(Self::Unknown)
    }
}

impl From<Health> for Level {
    fn from(health: Health) -> Self {
        match health {
            Health::Ok => Self::Ok,
            Health::Warning => Self::Warning,
            Health::Critical => Self::Critical,
            Health::Unspecified => Self::Unknown,
        }
    }
}

/// Returns the health line, or the reason why the health is not known.
pub(crate) async fn fetch(access: Access, node: String) -> Result<String, String> {
    let request = async {
        let mut client =
            AgentServiceClient::new(access.connect().await.map_err(|error| error.to_string())?);
        let response = client.get_standing(GetStandingRequest { node }).await;
        summarize(response.map_err(|status| status_cause(&status))?.get_ref())
    };
    timeout(ANSWER_TIMEOUT, request)
        .await
        .unwrap_or_else(|_| Err("the server does not answer".to_owned()))
}

fn summarize(response: &GetStandingResponse) -> Result<String, String> {
    if response.stale {
        return Err("the server has no fresh report of this node".to_owned());
    }
    let cordon = response.cordons.first();
    // A cordon ranks above a warning, and below a critical finding.
    let worst = response.findings.first();
    if let Some(finding) = worst.filter(|it| cordon.is_none() || it.severity() == Health::Critical)
    {
        let address = finding.pci.as_ref().map(|pci| format!("{pci}: ")).unwrap_or_default();
        let others = match response.findings.len() - 1 {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        let details = format!("{address}{}{others}", finding.summary);
        return Ok(Level::from(finding.severity()).encode(&details));
    }
    Ok(match cordon {
        Some(cordon) => Level::Cordoned.encode(&format!("{} ({})", cordon.reason, cordon.author)),
        None => Level::Ok.keyword().to_owned(),
    })
}
