//! The control loop: it plans whenever the fleet or the cluster has changed, and makes the changes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use gpuinv_client::ConnectionArgs;
use gpuinv_model::{hostlist, text::counted};
use gpuinv_terminal::print_line;
use kube::Client;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tracing::{error, info, warn};

use crate::{
    cluster::Cluster,
    declarations,
    kubernetes::{self, Apis},
    plan::{self, Change, Jobs, Plan, TaintLimit},
    server::{self, View},
};

/// The least time between plans. The watches are read in it.
const PLAN_EVERY: Duration = Duration::from_millis(200);
/// A new finding waits for no more than this many nodes' writes.
const MAX_NODES_PER_PASS: usize = 100;
const MAX_CONCURRENT_WRITES: usize = 8;
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// An upgrade of the cluster can change which versions it serves.
const DISCOVER_EVERY: Duration = Duration::from_secs(60);
const REPEAT_ALARM_EVERY: Duration = Duration::from_secs(60);

struct Controller {
    client: Client,
    apis: Apis,
    limit: Option<TaintLimit>,
    dry_run: bool,
    /// The pods to declare to the server.
    jobs: watch::Sender<Option<Arc<Jobs>>>,
    /// Each node's changes that failed, and when.
    failed: HashMap<String, (Vec<Change>, Instant)>,
    /// What a dry run has printed of its last plan. `None` before the first.
    printed: Option<HashSet<String>>,
    /// The nodes over the limit that were last logged, and when.
    alarm: Option<(Vec<String>, Instant)>,
}

/// It ends only if it cannot start, may not watch the cluster, or cannot print.
pub(crate) async fn run(
    client: Client,
    connection: &ConnectionArgs,
    limit: Option<TaintLimit>,
    dry_run: bool,
) -> anyhow::Result<()> {
    // A token that cannot be read at the start is a mistake, and no outage.
    connection.accesses()?;
    let mut controller = Controller::new(client, limit, dry_run).await?;
    let (sender, mut views) = watch::channel(View::Waiting);
    let jobs = controller.jobs.subscribe();
    let control = async {
        loop {
            controller.apis = controller.run_until_apis_change(&mut views).await?;
        }
    };
    tokio::select! {
        never = server::follow(connection, sender) => match never {},
        never = declarations::declare(connection, jobs), if !dry_run => match never {},
        failed = control => failed,
    }
}

impl Controller {
    async fn new(client: Client, limit: Option<TaintLimit>, dry_run: bool) -> anyhow::Result<Self> {
        Ok(Self {
            apis: Apis::discover(&client).await?,
            client,
            limit,
            dry_run,
            jobs: watch::Sender::new(None),
            failed: HashMap::new(),
            printed: None,
            alarm: None,
        })
    }

    async fn run_until_apis_change(
        &mut self,
        views: &mut watch::Receiver<View>,
    ) -> anyhow::Result<Apis> {
        let (mut cluster, updates) = kubernetes::watch(&self.client, &self.apis);
        let mut updates = stream::select(updates, kubernetes::watch_pods(&self.client, &self.apis));
        match (self.limit, cluster.has_rules) {
            (None, _) => info!("setting no taints, as there is no --taint"),
            (Some(_), true) => info!("tainting single GPUs where DRA offers them, and else nodes"),
            (Some(_), false) => {
                info!("tainting whole nodes, as the cluster has no DeviceTaintRules")
            }
        }
        let (mut is_due, mut next_plan) = (false, Instant::now());
        let (mut next_discovery, mut has_cluster) = (Instant::now() + DISCOVER_EVERY, true);
        loop {
            tokio::select! {
                Some(update) = updates.next() => match update {
                    Ok(update) => is_due |= update(&mut cluster),
                    Err(error) if error.is::<kubernetes::Forbidden>() => return Err(error),
                    Err(error) => error!("{error:#}"),
                },
                Ok(()) = views.changed() => is_due = true,
                () = sleep_until(next_plan), if is_due => {
                    let view = views.borrow_and_update().clone();
                    // Pods that were last seen before an outage may have ended.
                    self.jobs.send_replace(match &view {
                        View::Current(fleet) if has_cluster => plan::jobs(fleet, &cluster).map(Arc::new),
                        _ => None,
                    });
                    is_due = self.reconcile(&view, &mut cluster).await?;
                    next_plan = Instant::now() + PLAN_EVERY;
                }
                () = sleep_until(next_discovery) => {
                    let discovered = Apis::discover(&self.client).await;
                    has_cluster = discovered.is_ok();
                    match discovered {
                        Ok(apis) if apis != self.apis => return Ok(apis),
                        Ok(_) => {}
                        Err(error) => warn!("{error:#}"),
                    }
                    next_discovery = Instant::now() + DISCOVER_EVERY;
                    is_due = true;
                }
            }
        }
    }

    /// Says whether another pass is needed.
    async fn reconcile(&mut self, view: &View, cluster: &mut Cluster) -> anyhow::Result<bool> {
        let fleet = match view {
            View::Current(fleet) => Some(&**fleet),
            View::Lost => None,
            View::Waiting => return Ok(false),
        };
        if !cluster.nodes.is_synced {
            return Ok(false);
        }
        let plan = plan::plan(fleet, cluster, self.limit);
        self.raise_alarm(&plan.over_limit);
        if self.dry_run {
            print_plan(&plan, &mut self.printed)?;
            return Ok(false);
        }
        let has_changes = !plan.changes.is_empty();
        let failures = self.write(plan, cluster).await;
        if let Some(first) = failures.first() {
            error!("cannot update {}; {first:#}", counted(failures.len(), "node"));
        }
        Ok(has_changes)
    }

    /// Makes the most urgent of the plan's changes.
    async fn write(&mut self, plan: Plan, cluster: &mut Cluster) -> Vec<anyhow::Error> {
        self.failed.retain(|_, (_, time)| time.elapsed() < RETRY_AFTER);
        let mut due = Vec::from_iter(plan.changes);
        due.retain(|(node, changes)| {
            self.failed.get(node).is_none_or(|(failed, _)| failed != changes)
        });
        due.sort_by_cached_key(|(_, changes)| changes.iter().map(Change::urgency).min());
        due.truncate(MAX_NODES_PER_PASS);
        let writes = stream::iter(&due).map(|(node, changes)| {
            kubernetes::write(&self.client, &self.apis, cluster, node, changes)
        });
        let results: Vec<_> = writes.buffered(MAX_CONCURRENT_WRITES).collect().await;
        let mut failures = Vec::new();
        for ((node, changes), written) in due.into_iter().zip(results) {
            for update in written.updates {
                update(cluster);
            }
            if let Some(failure) = written.failure {
                self.failed.insert(node, (changes, Instant::now()));
                failures.push(failure);
            }
        }
        failures
    }

    fn raise_alarm(&mut self, over_limit: &[String]) {
        let is_known = (self.alarm.as_ref()).is_some_and(|(nodes, time)| {
            nodes == over_limit && time.elapsed() < REPEAT_ALARM_EVERY
        });
        if over_limit.is_empty() {
            self.alarm = None;
        } else if !is_known && let Some(TaintLimit(percent)) = self.limit {
            error!(
                "the limit of --max-tainted {percent}% is reached, so new pods can still get unhealthy or \
                 cordoned GPUs on {}: {}",
                counted(over_limit.len(), "node"),
                hostlist::compress(over_limit.iter().map(String::as_str)),
            );
            self.alarm = Some((over_limit.to_vec(), Instant::now()));
        }
    }
}

/// Prints the changes that the plan before did not have.
fn print_plan(plan: &Plan, printed: &mut Option<HashSet<String>>) -> anyhow::Result<()> {
    let mut lines = HashSet::new();
    for (node, changes) in &plan.changes {
        for line in changes.iter().map(|change| format!("{node}: would {change}")) {
            if printed.as_ref().is_none_or(|printed| !printed.contains(&line)) {
                print_line(&line)?;
            }
            lines.insert(line);
        }
    }
    if lines.is_empty() && printed.as_ref() != Some(&lines) {
        info!("there is nothing to change");
    }
    *printed = Some(lines);
    Ok(())
}

/// Removes all that a controller has written.
pub(crate) async fn clean_up(client: Client, dry_run: bool) -> anyhow::Result<()> {
    let mut controller = Controller::new(client, None, dry_run).await?;
    let (mut cluster, mut updates) = kubernetes::watch(&controller.client, &controller.apis);
    loop {
        // A write that met a conflict needs the node's new version.
        let next_plan = Instant::now() + PLAN_EVERY;
        loop {
            tokio::select! {
                Some(update) = updates.next() => drop(update?(&mut cluster)),
                () = sleep_until(next_plan), if cluster.nodes.is_synced && cluster.rules.is_synced => break,
            }
        }
        let plan = plan::clean_up(&cluster);
        if dry_run {
            return print_plan(&plan, &mut None);
        }
        if plan.changes.is_empty() {
            info!("the cluster has no condition, label or taint of gpuinv's any more");
            return Ok(());
        }
        if let Some(failure) = controller.write(plan, &mut cluster).await.pop() {
            return Err(failure);
        }
    }
}
