//! `gpuinv up`

mod banner;

use std::future::pending;

use anyhow::Context;
use banner::Greeting;
use clap::Args;
use gpuinv_agent::{Agent, AgentOptions};
use gpuinv_client::saved;
use gpuinv_program::{LogOptions, note};
use gpuinv_proto::Access;
use gpuinv_server::{Server, ServerOptions};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;

const MAX_DEMO_NODES: i64 = 2000;

/// Run a server and an agent for this machine, until stopped
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv up\n  gpuinv up --demo")]
pub(super) struct Up {
    /// Add N simulated nodes, or 24 without a number, and keep nothing after it stops
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "24")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_DEMO_NODES))]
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
        let stop = CancellationToken::new();
        cancel_at(gpuinv_program::stop_signal()?, &stop);
        let _throwaway = match self.demo {
            Some(_) => {
                // A closed terminal must not leave the demo's store behind.
                cancel_at(gpuinv_program::hangup_signal()?, &stop);
                Some(self.use_throwaway_folder()?)
            }
            None => None,
        };
        self.agent_options.default_state_dir(self.server_options.data_dir()?.join("agent"));
        let server = Server::start(self.server_options).await?;
        let access = server.local_access()?;
        let announcement = saved::announce(&access);
        let banner = Greeting::new(&server, &access, server_is_named || announcement.is_none())?;

        let demo = self.demo.map(|nodes| (nodes, server.health_sweep()));

        // The server outlives the agents, so that their last ticks are committed.
        let agents_done = CancellationToken::new();
        let serving = tokio::spawn(server.run(agents_done.clone().cancelled_owned()));
        let reported = run_agents(&access, self.agent_options, demo, banner, &stop).await;
        drop(announcement);
        agents_done.cancel();
        serving.await??;
        reported
    }

    fn use_throwaway_folder(&mut self) -> anyhow::Result<TempDir> {
        let folder = TempDir::new()
            .context("cannot make a folder for the demo; set TMPDIR to one that can be written")?;
        self.server_options.force_data_dir(folder.path().to_owned());
        self.agent_options.force_state_dir(folder.path().join("agent"));
        Ok(folder)
    }
}

fn cancel_at(signal: impl Future<Output = ()> + Send + 'static, stop: &CancellationToken) {
    let stop = stop.clone();
    tokio::spawn(async move {
        signal.await;
        stop.cancel();
    });
}

/// This machine's agent and the demo's, until `stop`.
async fn run_agents(
    access: &Access,
    options: AgentOptions,
    demo: Option<(u32, impl Future<Output = ()>)>,
    banner: Greeting,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let start = async {
        let agent = Agent::start(access.clone(), options).await?;
        agent.delivered().await;
        anyhow::Ok(agent)
    };
    let Some(agent) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
    let node = agent.name().to_owned();
    let ticking = tokio::spawn(agent.run(stop.clone().cancelled_owned()));
    let greet_and_simulate = async {
        let Some((nodes, health_sweep)) = demo else {
            banner.print(&node, &[]).await?;
            return pending().await;
        };
        note("Simulating its past...");
        let simulation = gpuinv_sim::demo(access, nodes).await?;
        // Or the first screen would call nodes ok that have not been judged yet.
        health_sweep.await;
        let simulated: Vec<_> = simulation.seats().map(|(name, _)| name.to_owned()).collect();
        banner.print(&node, &simulated).await?;
        simulation.run(pending()).await
    };
    let ended = stop.run_until_cancelled(greet_and_simulate).await;
    stop.cancel();
    ticking.await?;
    ended.unwrap_or(Ok(()))
}
