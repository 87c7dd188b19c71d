//! `gpuinv up`

use anyhow::Context;
use clap::Args;
use gpuinv_agent::{Agent, AgentOptions};
use gpuinv_model::text::counted;
use gpuinv_proto::{
    Access, ServerUrl,
    v1::{QueryRequest, Role, Subject},
};
use gpuinv_server::{Server, ServerOptions};
use gpuinv_sim::Simulation;
use gpuinv_terminal::{
    human, print,
    program::{self, LogOptions},
};
use tokio::signal::{self, unix::SignalKind};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;

use super::list::overview;
use crate::{client::Client, picking::of_targets, whereto};

const MOST_DEMO_NODES: i64 = 2000;
/// A longer list would push what to type next off the screen.
const MOST_ROWS: usize = 32;

/// Run a server and an agent for this machine, until stopped
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv up\n  gpuinv up --demo")]
pub(super) struct Up {
    /// Add a simulated fleet of this many nodes, and keep everything in a throwaway store
    #[arg(long, value_name = "NODES", num_args = 0..=1, default_missing_value = "24")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MOST_DEMO_NODES))]
    demo: Option<u32>,
    #[command(flatten, next_help_heading = "Server")]
    server_options: ServerOptions,
    #[command(flatten, next_help_heading = "Agent")]
    agent_options: AgentOptions,
    #[command(flatten)]
    log: LogOptions,
}

impl Up {
    pub(super) async fn execute(mut self, server_is_named: bool) -> anyhow::Result<()> {
        self.log.start(LevelFilter::WARN)?;
        let signal = program::stop_signal()?;
        // A closed terminal must not leave the demo's store behind.
        let mut hangup =
            self.demo.map(|_| signal::unix::signal(SignalKind::hangup())).transpose()?;
        let throwaway = self.demo.map(|_| tempfile::tempdir()).transpose();
        let throwaway = throwaway
            .context("cannot make a folder for the demo; set TMPDIR to one that can be written")?;
        if let Some(folder) = &throwaway {
            self.server_options.force_data_dir(folder.path().to_owned());
            self.agent_options.force_state_dir(folder.path().join("agent"));
        }
        self.agent_options.default_state_dir(self.server_options.data_dir()?.join("agent"));
        let server = Server::start(self.server_options).await?;
        let (access, is_public) = (server.local_access()?, !server.address().ip().is_loopback());
        let hints = Hints {
            name_server: server_is_named,
            joining: is_public && access.token.is_some(),
            dashboard: dashboard_hint(&server, access.token.is_some())?,
        };

        // The server outlives the agent, so that the last ticks are committed.
        let (stop, agents_done) = (CancellationToken::new(), CancellationToken::new());
        tokio::spawn({
            let stop = stop.clone();
            async move {
                tokio::select! {
                    () = signal => {}
                    Some(()) = async { hangup.as_mut()?.recv().await } => {}
                }
                stop.cancel();
            }
        });
        let serving = tokio::spawn(server.run(agents_done.clone().cancelled_owned()));
        let reported = report(&access, self.agent_options, self.demo, hints, &stop).await;
        agents_done.cancel();
        serving.await??;
        reported
    }
}

/// What the greeting must add.
struct Hints {
    name_server: bool,
    joining: bool,
    dashboard: String,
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

async fn report(
    access: &Access,
    options: AgentOptions,
    demo: Option<u32>,
    mut hints: Hints,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let announcement = whereto::announce(access);
    hints.name_server |= announcement.is_none();
    let start = async {
        let agent = Agent::start(access.clone(), options).await?;
        agent.delivered().await;
        anyhow::Ok(agent)
    };
    let Some(agent) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
    let node = agent.name().to_owned();
    let ticking = tokio::spawn(agent.run(stop.clone().cancelled_owned()));
    let show = async {
        let simulation = match demo {
            Some(nodes) => {
                program::note("Simulating a day of history...");
                Some(gpuinv_sim::demo(access, nodes).await?)
            }
            None => None,
        };
        let greeting = greeting(access, &node, simulation.as_ref(), hints).await?;
        // A service whose output nobody reads goes on serving.
        let _ = print(&greeting);
        match simulation {
            Some(simulation) => simulation.run(std::future::pending()).await,
            None => std::future::pending().await,
        }
    };
    let shown = stop.run_until_cancelled(show).await;
    stop.cancel();
    ticking.await?;
    shown.unwrap_or(Ok(()))
}

async fn greeting(
    access: &Access,
    node: &str,
    simulation: Option<&Simulation>,
    hints: Hints,
) -> anyhow::Result<String> {
    let client = Client::connect(vec![access.clone()]).await?;
    let list = |subject: Subject, targets: Vec<String>| {
        let selection = of_targets(targets);
        overview(
            &client,
            QueryRequest { subject: subject.into(), selection, ..QueryRequest::default() },
        )
    };
    let own = list(Subject::Gpus, vec![node.to_owned()]).await?;
    let mut text = format!("This machine, {node}, has {}.\n", counted(own.rows.len(), "GPU"));
    if !own.rows.is_empty() {
        text += &format!("\n{}", human::table(&own));
    }
    let mut example = node;
    if let Some(simulation) = simulation {
        let names: Vec<_> = simulation.seats().map(|(name, _)| name).collect();
        example = names.first().unwrap_or(&node);
        let mut nodes =
            list(Subject::Nodes, names.iter().map(|&name| name.to_owned()).collect()).await?;
        nodes.rows.truncate(MOST_ROWS);
        text += &format!(
            "\nThe demo adds {}. Nothing is kept when it stops.\n\n{}",
            counted(names.len(), "SIMULATED node"),
            human::table(&nodes)
        );
    }
    let program = program_name();
    let server = if hints.name_server { format!(" --server {access}") } else { String::new() };
    let commands = [
        "gpus".to_owned(),
        "health".to_owned(),
        "events".to_owned(),
        format!("show {example}"),
        format!("samples {example} --since 1d"),
    ];
    let commands: String =
        commands.iter().map(|command| format!("  {program}{server} {command}\n")).collect();
    let joining = format!(
        "\nFor the line to paste on other nodes, run:\n\n  {program}{server} token create --role join\n"
    );
    let commands = if hints.joining { commands + &joining } else { commands };
    Ok(format!(
        "{text}\n{}\nThe server listens on {access} until Ctrl-C. In another terminal, try:\n\n{commands}",
        hints.dashboard
    ))
}

/// As it was started, which under `cargo run` is not on the search path.
fn program_name() -> String {
    std::env::args_os()
        .next()
        .map_or("gpuinv".to_owned(), |name| name.to_string_lossy().into_owned())
}
