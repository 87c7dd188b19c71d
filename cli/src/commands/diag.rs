//! `gpuinv diag`

use std::{
    cell::{Cell, OnceCell},
    collections::{HashMap, HashSet},
    pin::pin,
    process::ExitCode,
};

use anyhow::ensure;
use clap::Args;
use futures_util::{StreamExt, stream};
use gpuinv_client::Client;
use gpuinv_model::{
    diag::{self, Level},
    text::counted,
};
use gpuinv_program::{NotFound, hangup_signal, note, report_error, stop_signal, verdict};
use gpuinv_proto::v1::{
    DiagLevel, DiagOutcome, DiagRun, DiagSpeed, Gpu, ListCardsRequest, ListGpusRequest,
    ListNodesRequest, StartDiagRequest,
};
use gpuinv_terminal::{Output, progress};
use tokio_util::sync::CancellationToken;

use crate::{
    diagnosis::{self, INTERRUPTED},
    render::{self, TestedGpu},
    selector_args::{SelectorArgs, select_targets},
    user::user,
};

/// Test idle GPUs through their agents, and list them worst first
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv diag gpu01\n  \
                        gpuinv diag 'gpu[01-64]' --level full --at-once 4\n  \
                        gpuinv diag --where 'last_diag is unknown or last_diag < 7d ago'\n\n\
                        Only an agent that was started with --allow-diag obeys. The exit status is 0 for \
                        passed, 1 for slow, 2 for failed, and 3 if a GPU was not tested or a flag is wrong.")]
pub(super) struct Diag {
    #[command(flatten)]
    selector: SelectorArgs,
    /// How thorough the tests are
    #[arg(long, short, value_enum, default_value = "quick", ignore_case = true)]
    level: Level,
    /// Test at most this many nodes at a time; each draws its full power meanwhile
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=256))]
    at_once: u16,
    #[command(flatten)]
    output: Output,
}

impl Diag {
    pub(super) async fn execute(self, client: anyhow::Result<Client>) -> ExitCode {
        async { self.test(&client?).await }.await.unwrap_or_else(|error| {
            // The usual statuses for errors would say that a GPU is slow, or has failed.
            progress::end();
            report_error(error);
            diag::exit_status(DiagOutcome::Skipped).into()
        })
    }

    async fn test(self, client: &Client) -> anyhow::Result<ExitCode> {
        ensure!(!self.selector.is_empty(), "name a target, or give a filter");
        let request = ListGpusRequest { selection: self.selector.selection() };
        let gpus = client.all(client.fleet().list_gpus(request), |part| part.gpus).await?;
        let empty_nodes = self.named_nodes_without(client, &gpus).await?;
        ensure!(
            !gpus.is_empty() || !empty_nodes.is_empty(),
            "no GPU matches, so nothing was tested"
        );

        let (signal, hangup, stop) = (stop_signal()?, hangup_signal()?, CancellationToken::new());
        let mut testing = pin!(self.test_all(client, &gpus, &stop));
        let mut tested = tokio::select! {
            tested = &mut testing => tested,
            () = async { tokio::select!(() = signal => {}, () = hangup => {}) } => {
                stop.cancel();
                testing.await
            }
        }?;
        if let Err(error) = add_speeds(client, &mut tested).await {
            note(&format!("The speeds are not compared with the fleet's: {error}"));
        }
        for node in empty_nodes {
            let run = skipped_run(self.level, "no GPU of this node is known");
            tested.push(TestedGpu::new(&Gpu { node, ..Gpu::default() }, run));
        }
        let status = diag::exit_status(diag::worst(tested.iter().map(TestedGpu::outcome)));
        verdict(render::print_tested(self.output, tested), status)
    }

    /// A node that has never joined, or shows no GPU, must not pass unseen among the others.
    async fn named_nodes_without(
        &self,
        client: &Client,
        gpus: &[Gpu],
    ) -> anyhow::Result<Vec<String>> {
        if !self.selector.filter.text().is_empty() {
            return Ok(Vec::new());
        }
        let request = ListNodesRequest { selection: self.selector.selection() };
        let nodes = client.all(client.fleet().list_nodes(request), |part| part.nodes).await?;
        let with_gpus: HashSet<_> = gpus.iter().map(|gpu| &gpu.node).collect();
        Ok(nodes
            .into_iter()
            .map(|node| node.name)
            .filter(|name| !with_gpus.contains(name))
            .collect())
    }

    /// An error stops all tests. It is returned only if no node has answered.
    async fn test_all(
        &self,
        client: &Client,
        gpus: &[Gpu],
        stop: &CancellationToken,
    ) -> anyhow::Result<Vec<TestedGpu>> {
        let nodes: Vec<_> = gpus.chunk_by(|a, b| a.node == b.node).collect();
        let (answered, failure) = (Cell::new(0), OnceCell::new());
        let show = || {
            let all = counted(nodes.len(), "node");
            progress::show(&format!("Testing: {} of {all} done", answered.get()));
        };
        let test = async |gpus: &[Gpu]| {
            let request = self.request(gpus);
            let mut runs = diagnosis::Runs::new();
            let mut reason = INTERRUPTED.to_owned();
            if !stop.is_cancelled() {
                match diagnosis::test_node(client, &request, stop).await {
                    Ok(answer) => {
                        runs = answer;
                        answered.set(answered.get() + 1);
                        show();
                    }
                    Err(error) => {
                        reason = error.to_string();
                        // A node that was retired meanwhile says nothing of the others.
                        if !error.is::<NotFound>() {
                            stop.cancel();
                            failure.get_or_init(|| error);
                        }
                    }
                }
            }
            let tested = gpus.iter().zip(&request.slots).map(|(gpu, slot)| {
                let run = runs.remove(slot).unwrap_or_else(|| Err(reason.clone()));
                let run = run.unwrap_or_else(|reason| skipped_run(self.level, &reason));
                TestedGpu::new(gpu, run)
            });
            Vec::from_iter(tested)
        };
        show();
        let each = stream::iter(nodes.iter().copied()).map(test);
        let tested = each.buffer_unordered(self.at_once.into()).concat().await;
        match failure.into_inner() {
            Some(error) if answered.get() == 0 => Err(error),
            _ => Ok(tested),
        }
    }

    fn request(&self, gpus: &[Gpu]) -> StartDiagRequest {
        let slot =
            |gpu: &Gpu| gpu.facts.as_ref().map(|facts| facts.slot.clone()).unwrap_or_default();
        StartDiagRequest {
            node: gpus.first().map(|gpu| gpu.node.clone()).unwrap_or_default(),
            slots: gpus.iter().map(slot).collect(),
            level: DiagLevel::from(self.level).into(),
            idempotency_key: format!("{:016x}", fastrand::u64(..)),
            author: user(),
        }
    }
}

fn skipped_run(level: Level, reason: &str) -> DiagRun {
    let level = DiagLevel::from(level).into();
    DiagRun { level, results: diag::all_skipped(reason), ..DiagRun::default() }
}

/// This comes last, so that the first node is compared with those that were tested after it.
async fn add_speeds(client: &Client, tested: &mut [TestedGpu]) -> anyhow::Result<()> {
    let mut measured: HashMap<_, _> =
        tested.iter_mut().filter(|gpu| gpu.has_speeds()).map(|gpu| (gpu.card, gpu)).collect();
    let mut nodes: Vec<_> = measured.values().map(|gpu| gpu.node.clone()).collect();
    nodes.sort();
    nodes.dedup();
    if nodes.is_empty() {
        return Ok(());
    }
    let request = ListCardsRequest { selection: select_targets(nodes) };
    for card in client.all(client.history().list_cards(request), |part| part.cards).await? {
        if let Some(gpu) = measured.get_mut(&card.id) {
            let counts = |speed: &DiagSpeed| speed.level == gpu.run.level || speed.slow_runs > 0;
            gpu.speeds = card.speeds.into_iter().filter(counts).collect();
            gpu.earlier_failure = card.diag_failure;
        }
    }
    Ok(())
}
