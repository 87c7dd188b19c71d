//! `gpuinv sync`

use std::{
    collections::{HashMap, HashSet},
    fs::{DirBuilder, File, TryLockError},
    io::Read,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use gpuinv_client::Client;
use gpuinv_model::{Value, text::counted};
use gpuinv_program::{data_home, note};
use gpuinv_proto::v1::{ListNodesRequest, Node};
use gpuinv_terminal::Output;

use crate::{
    details::gpus_of,
    netbox::{self, Action, Api, Entry, Host, Records},
    render::table_of,
    selector_args::SelectorArgs,
};

const MAX_TOKEN_BYTES: u64 = 4096;

/// Keep another system's records of the GPUs current
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv sync netbox --url https://netbox.example --dry-run")]
pub(super) struct Sync {
    #[command(subcommand)]
    system: System,
}

#[derive(Subcommand)]
enum System {
    Netbox(Netbox),
}

/// Keep each GPU as a module of its device in NetBox
#[derive(Args)]
#[command(
    after_help = "NetBox's token comes from NETBOX_TOKEN, or from a file. Targets and --where \
                        choose nodes.\nOnly modules and bays with the tag gpuinv are changed.\n\n\
                        Examples:\n  gpuinv sync netbox --url https://netbox.example --dry-run\n  \
                        gpuinv sync netbox --url https://netbox.example -w 'label.rack = r1'"
)]
struct Netbox {
    /// NetBox's address
    #[arg(long, env = "NETBOX_URL", value_name = "URL")]
    url: String,
    /// Read NetBox's token from this file, and not from NETBOX_TOKEN
    #[arg(long, env = "NETBOX_TOKEN_FILE", value_name = "FILE")]
    netbox_token_file: Option<PathBuf>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also sync simulated nodes, to try it out on a NetBox for tests
    #[arg(long)]
    include_simulated: bool,
    #[command(flatten)]
    selector: SelectorArgs,
    #[command(flatten)]
    output: Output,
}

impl Sync {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let System::Netbox(netbox) = self.system;
        netbox.execute(client).await
    }
}

impl Netbox {
    async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let api = Api::new(&self.url, &self.token()?)?;
        let _lock = if self.dry_run { None } else { lock()? };
        let hosts = self.hosts(client).await?;
        let records = Records::fetch(&api).await?;
        let plan = netbox::plan(&hosts, &records);
        if !self.dry_run {
            let applied = netbox::apply(&api, &records, &plan).await;
            applied.context("the sync is unfinished")?;
        }
        if !plan.entries.is_empty() || !self.output.for_people() {
            self.output.table(table_of(&plan.entries, record))?;
        }
        let skipped = plan.entries.iter().filter(|entry| entry.action == Action::Skip).count();
        let verb = if self.dry_run { "Would make" } else { "Made" };
        let changes = counted(plan.entries.len() - skipped, "change");
        note(&format!("{verb} {changes} in NetBox; {skipped} skipped."));
        Ok(())
    }

    fn token(&self) -> anyhow::Result<String> {
        let Some(path) = &self.netbox_token_file else {
            let token = std::env::var("NETBOX_TOKEN").ok().filter(|token| !token.is_empty());
            return token.context("set NETBOX_TOKEN, or give --netbox-token-file");
        };
        let mut text = String::new();
        let read =
            File::open(path).and_then(|it| it.take(MAX_TOKEN_BYTES).read_to_string(&mut text));
        // The name is left out, since it may be the token, given by mistake.
        read.context("cannot read the file that --netbox-token-file names")?;
        Ok(text)
    }

    async fn hosts(&self, client: &Client) -> anyhow::Result<Vec<Host>> {
        let list = async |selection| {
            let request = ListNodesRequest { selection };
            client.all(client.fleet().list_nodes(request), |part| part.nodes).await
        };
        let selected = list(self.selector.selection()).await?;
        let selected: HashSet<_> = selected.into_iter().map(|node| node.name).collect();
        let nodes = list(SelectorArgs::default().selection()).await?;
        let mut gpus = HashMap::<_, Vec<_>>::new();
        for gpu in gpus_of(client, Vec::new()).await? {
            gpus.entry(gpu.node.clone()).or_default().push(gpu);
        }
        let host = |node: Node| Host {
            is_selected: selected.contains(&node.name),
            doubt: self.doubt(&node),
            gpus: gpus.remove(&node.name).unwrap_or_default(),
            name: node.name,
        };
        Ok(nodes.into_iter().map(host).collect())
    }

    fn doubt(&self, node: &Node) -> Option<&'static str> {
        match &node.facts {
            Some(facts) if facts.simulated && !self.include_simulated => Some("it is simulated"),
            Some(facts) if facts.paused => Some("its agent is paused"),
            Some(_) if !node.stale => None,
            _ => Some("it is stale"),
        }
    }
}

/// Two syncs at once would each add every new card. A user without a folder to write to gets no lock.
fn lock() -> anyhow::Result<Option<File>> {
    let file = data_home().and_then(|folder| {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
        File::create(folder.join("sync.lock")).ok()
    });
    let is_held = |file: &File| matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    ensure!(!file.as_ref().is_some_and(is_held), "another sync is running; wait for it to end");
    Ok(file)
}

fn record(entry: &Entry) -> Value {
    let action = match entry.action {
        Action::Add => "add",
        Action::Move => "move",
        Action::Update => "update",
        Action::Remove => "remove",
        Action::DeleteBay => "delete_bay",
        Action::Skip => "skip",
    };
    Value::record([
        ("node", (&entry.node).into()),
        ("pci", (&entry.pci).into()),
        ("serial", (&entry.serial).into()),
        ("action", action.into()),
        ("detail", (&entry.detail).into()),
    ])
}
