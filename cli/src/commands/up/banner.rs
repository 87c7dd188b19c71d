//! What `up` prints once it runs: what it has found, and what to type next.

use gpuinv_client::Client;
use gpuinv_model::{Table, text::counted};
use gpuinv_proto::{
    Access, ServerUrl,
    v1::{QueryRequest, Role, Subject},
};
use gpuinv_server::Server;
use gpuinv_terminal::{human, print};

use crate::{overview::overview, selector_args::select_targets};

/// A longer list would push what to type next off the screen.
const MAX_ROWS: usize = 32;

pub(super) struct Greeting {
    access: Access,
    /// What each suggested command begins with.
    gpuinv: String,
    others_can_join: bool,
    dashboard: String,
}

impl Greeting {
    /// `name_server` if commands would not find this server without the flag.
    pub(super) fn new(server: &Server, access: &Access, name_server: bool) -> anyhow::Result<Self> {
        let (program, needs_token) = (program_name(), access.token.is_some());
        Ok(Self {
            access: access.clone(),
            gpuinv: if name_server { format!("{program} --server {access}") } else { program },
            others_can_join: needs_token && !server.address().ip().is_loopback(),
            dashboard: dashboard_hint(server, needs_token)?,
        })
    }

    /// `node` is this machine.
    pub(super) async fn print(&self, node: &str, simulated: &[String]) -> anyhow::Result<()> {
        let client = Client::connect(vec![self.access.clone()]).await?;
        let gpus = list(&client, Subject::Gpus, vec![node.to_owned()]).await?;
        let mut paragraphs =
            vec![format!("This machine, {node}, has {}.\n", counted(gpus.rows.len(), "GPU"))];
        if !gpus.rows.is_empty() {
            paragraphs.push(human::table(&gpus));
        }
        if !simulated.is_empty() {
            let mut nodes = list(&client, Subject::Nodes, simulated.to_vec()).await?;
            nodes.rows.truncate(MAX_ROWS);
            let added = counted(simulated.len(), "SIMULATED node");
            paragraphs.push(format!("The demo adds {added}. Nothing is kept when it stops.\n"));
            paragraphs.push(human::table(&nodes));
        }
        paragraphs.push(self.dashboard.clone());
        paragraphs.push(self.suggestions(simulated.first().map_or(node, String::as_str)));
        // A service whose output nobody reads goes on serving.
        let _ = print(&paragraphs.join("\n"));
        Ok(())
    }

    fn suggestions(&self, node: &str) -> String {
        let Self { access, gpuinv, .. } = self;
        let mut text =
            format!("The server listens on {access} until Ctrl-C. In another terminal, try:\n\n");
        let (show, samples) = (format!("show {node}"), format!("samples {node} --since 1d"));
        for command in ["gpus", "health", "events", &show, &samples] {
            text += &format!("  {gpuinv} {command}\n");
        }
        if self.others_can_join {
            text += "\nFor the line to paste on other nodes, run:\n\n";
            text += &format!("  {gpuinv} token create --role join\n");
        }
        text
    }
}

async fn list(client: &Client, subject: Subject, targets: Vec<String>) -> anyhow::Result<Table> {
    let selection = select_targets(targets);
    let request = QueryRequest { subject: subject.into(), selection, ..QueryRequest::default() };
    overview(client, request).await
}

/// Loopback needs no TLS, and so no certificate warning. A browser sends no one a link's fragment.
fn dashboard_hint(server: &Server, needs_token: bool) -> anyhow::Result<String> {
    let url = ServerUrl::from(server.address());
    if needs_token && !url.is_local() {
        return Ok(format!("The dashboard asks for a reader token, at:\n\n  https://{url}/\n"));
    }
    Ok(match server.local_token(Role::Reader)? {
        Some(token) => format!(
            "This link opens the dashboard, and can only read:\n\n  http://{url}/#token={}\n",
            token.reveal()
        ),
        None => format!("The dashboard is at:\n\n  http://{url}/\n"),
    })
}

/// As it was started, which under `cargo run` is not on the search path.
fn program_name() -> String {
    std::env::args_os()
        .next()
        .map_or("gpuinv".to_owned(), |name| name.to_string_lossy().into_owned())
}
