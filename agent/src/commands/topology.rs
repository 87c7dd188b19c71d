//! The matrix of `gpuinv-agent scan --topology`.

use gpuinv_model::{
    Column, Value, ValueType,
    fields::{self, Gpu, GpuRow},
    topology::connection,
};
use gpuinv_proto::v1::GpuFacts;
use gpuinv_terminal::{Output, human};

const LEGEND: &str = "
X     itself
NV#   # NVLinks, direct or through NVSwitches
XGMI  AMD's link between GPUs
PIX   one PCIe switch
PXB   several PCIe switches
PHB   one PCIe host bridge
NODE  host bridges of one NUMA node
SYS   the link between NUMA nodes
-     not known
";

/// Prints the matrix. GPUs are numbered in the order of their addresses, as in nvidia-smi.
pub(super) fn print(gpus: &[GpuFacts], output: Output) -> anyhow::Result<()> {
    let locality = ["pci", "numa", "cpus", "nics", "nic_distance"];
    let locality = fields::select::<Gpu>(&locality).map_err(anyhow::Error::msg)?;
    let mut table = fields::table(&locality, gpus.iter().map(|gpu| GpuRow::new("", gpu)));
    let names = (0..gpus.len()).map(|number| format!("gpu{number}"));
    let columns =
        ["gpu".to_owned()].into_iter().chain(names).map(|name| Column::new(&name, ValueType::Text));
    table.columns.splice(..0, columns);
    for (number, (row, gpu)) in table.rows.iter_mut().zip(gpus).enumerate() {
        let cell = |other: &GpuFacts| match other.slot == gpu.slot {
            true => Value::from("X"),
            false => connection(gpu, other).map(|way| way.to_string()).into(),
        };
        row.splice(..0, [format!("GPU{number}").into()].into_iter().chain(gpus.iter().map(cell)));
    }
    if !output.for_people() {
        return output.table(table);
    }
    let text =
        if gpus.is_empty() { "No GPUs found.\n".to_owned() } else { human::table(&table) + LEGEND };
    Ok(gpuinv_terminal::print(&text)?)
}
