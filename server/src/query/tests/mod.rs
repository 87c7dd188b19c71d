mod history;
mod reports;
mod tables;

use gpuinv_model::{Metric, Table, Value};
use gpuinv_proto::v1::{Selection, Subject};

use super::Selected;
use crate::testing::{Cluster, matching};

/// `n0` has two H100s, `n1` two A100s, and `n2` one H100 of which little is known.
pub(super) fn unlike_nodes() -> Cluster {
    let mut cluster = Cluster::new(3, 2);
    let [hopper, ampere, obscure] = &mut cluster.agents[..] else { unreachable!() };
    for gpu in &mut hopper.gpus {
        (gpu.memory_bytes, gpu.driver_version) = (Some(81_559 << 20), Some("550.127.05".into()));
    }
    for gpu in &mut ampere.gpus {
        (gpu.model, gpu.pci_id) = (Some("NVIDIA A100 PCIe".into()), Some("10de:20f1".into()));
        (gpu.memory_bytes, gpu.driver_version) = (Some(40 << 30), Some("550.54.15".into()));
    }
    hopper.readings =
        [(Metric::Temp, 70), (Metric::Util, 90), (Metric::Power, 600_000)].into_iter().collect();
    ampere.readings =
        [(Metric::Temp, 30), (Metric::Util, 0), (Metric::Power, 60_000)].into_iter().collect();
    hopper.node.labels.insert("rack".into(), "r9".into());
    ampere.node.labels.insert("rack".into(), "r10".into());
    obscure.gpus.pop();
    (obscure.gpus[0].memory_bytes, obscure.gpus[0].driver_version) = (None, None);
    obscure.readings = Default::default();
    cluster.tick();
    cluster
}

fn choose(cluster: &Cluster, selection: Option<Selection>, subject: Subject) -> Selected {
    let fixture = &cluster.fixture;
    Selected::resolve(&fixture.fleet, &selection.unwrap_or_default(), subject, fixture.now_ms)
        .unwrap()
}

fn words(list: &str) -> Vec<String> {
    list.split_whitespace().map(str::to_owned).collect()
}

/// The heading, and then the rows.
fn lines(table: Table) -> Vec<String> {
    let heading = Vec::from_iter(table.columns.into_iter().map(|column| column.name));
    let rows = table.rows.iter().map(|row| Vec::from_iter(row.iter().map(Value::to_string)));
    [heading].into_iter().chain(rows).map(|cells| cells.join("|")).collect()
}
