//! The `gpuinv-server` command line.

use std::{net::Ipv4Addr, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{anyhow, bail, ensure};
use clap::{Parser, Subcommand};
use gpuinv_program::{LogOptions, note};
use gpuinv_proto::{ADMIN_TOKEN_FILE, ServerUrl};
use gpuinv_terminal::{print, progress};
use tracing::{info, level_filters::LevelFilter};

use crate::{
    Server, ServerOptions, auth,
    store::{self, Location, Store},
};

const READY_TIMEOUT: Duration = Duration::from_secs(3);

/// Stores what gpuinv agents report, and answers questions about the fleet
#[derive(Parser)]
#[command(name = "gpuinv-server", version)]
#[command(after_help = "Examples:\n  gpuinv-server --data-dir /var/lib/gpuinv\n  \
                        gpuinv-server --database postgres://gpuinv@db/gpuinv")]
struct Arguments {
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    log: LogOptions,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Copy a SQLite store into a new file, also while its server runs
    #[command(
        after_help = "Example:\n  gpuinv-server backup monday.sqlite --data-dir /var/lib/gpuinv"
    )]
    Backup {
        /// The file to make
        file: PathBuf,
    },
    /// Bring a backup back, into SQLite or PostgreSQL
    #[command(
        after_help = "Example:\n  gpuinv-server restore monday.sqlite --database postgres://gpuinv@db/gpuinv"
    )]
    Restore {
        /// A file that `backup` made
        file: PathBuf,
        /// Lose what the store holds now
        #[arg(long)]
        replace: bool,
    },
    /// Tell a store that other tools, such as pg_restore or a snapshot, have put it back
    #[command(
        after_help = "Example:\n  gpuinv-server mark-restored --database postgres://gpuinv@db/gpuinv"
    )]
    MarkRestored,
    /// Print a new admin token, for when all others are lost
    #[command(after_help = "Example:\n  gpuinv-server admin-token --data-dir /var/lib/gpuinv")]
    AdminToken,
    /// Succeed if the server on this machine is ready, for a container's health check
    #[command(after_help = "Example:\n  gpuinv-server ready --listen 7470")]
    Ready,
}

/// The commands and flags of `gpuinv-server`.
pub fn definition() -> clap::Command {
    gpuinv_program::definition::<Arguments>()
}

/// Runs the `gpuinv-server` program.
#[tokio::main]
pub async fn main() -> ExitCode {
    gpuinv_program::finish(execute(gpuinv_program::arguments()).await.map(|()| ExitCode::SUCCESS))
}

async fn execute(Arguments { server: options, log, command }: Arguments) -> anyhow::Result<()> {
    match command {
        None => serve(options, log).await?,
        Some(Command::Backup { file }) => {
            let Location::Sqlite(folder) = options.location()? else {
                bail!("back PostgreSQL up with its own tools, such as pg_dump")
            };
            progress::show("Copying the store");
            store::back_up(&folder, &file).await?;
            note(&format!(
                "Wrote {}. It holds the store's private key, so keep it secret.",
                file.display()
            ));
        }
        Some(Command::Restore { file, replace }) => {
            let location = options.location()?;
            progress::show("Restoring the store");
            store::restore(&file, &location, &options.data_dir()?, replace).await?;
            note(&format!("Restored {location}. Its tokens are those of the backup."));
        }
        Some(Command::MarkRestored) => {
            let location = options.location()?;
            let store = Store::open(&location).await?;
            store.begin_epoch().await?;
            store.close().await;
            note(&format!("Watchers of {location} will list again."));
        }
        Some(Command::AdminToken) => {
            let store = Store::open_beside_server(&options.location()?).await?;
            print(&format!("{}\n", auth::recover_admin(&store, &options.tls).await?.reveal()))?;
        }
        Some(Command::Ready) => ready(options.address().into()).await?,
    }
    Ok(())
}

async fn serve(mut options: ServerOptions, log: LogOptions) -> anyhow::Result<()> {
    log.start(LevelFilter::INFO)?;
    if !options.insecure {
        options.default_host(Ipv4Addr::UNSPECIFIED.into());
    }
    let token_file = options
        .data_dir()
        .ok()
        .filter(|_| !options.insecure)
        .map(|folder| folder.join(ADMIN_TOKEN_FILE));
    // From the first log line on, a signal must end the server cleanly.
    let mut stop = std::pin::pin!(gpuinv_program::stop_signal()?);
    let server = tokio::select! {
        server = Server::start(options) => server?,
        () = &mut stop => return Ok(()),
    };
    if let Some(file) = token_file {
        let url = ServerUrl::from(server.address());
        let token =
            if file.exists() { format!(" --token-file {}", file.display()) } else { String::new() };
        info!(
            "for the line to paste on every node, run: gpuinv --server {url}{token} token create --role join"
        );
    }
    server.run(stop).await
}

async fn ready(server: ServerUrl) -> anyhow::Result<()> {
    let client =
        reqwest::Client::builder().tls_certs_only([]).no_proxy().timeout(READY_TIMEOUT).build()?;
    let answer = client.get(format!("http://{server}/readyz")).send().await;
    let answer = answer.map_err(|error| {
        anyhow!("no server answers at {server}: {}", anyhow!(error).root_cause())
    })?;
    ensure!(
        answer.status().is_success(),
        "the server at {server} is not ready: {}",
        answer.text().await?.trim()
    );
    Ok(())
}
