//! The variables that show a job only its GPUs.

use std::collections::BTreeMap;

use gpuinv_proto::v1::{GpuFacts, GpuState};

use crate::state::{record::Slot, view::NodeView};

/// How a vendor's runtime is told which GPUs to use.
struct Runtime {
    vendor: &'static str,
    variable: &'static str,
    takes_uuid: fn(&GpuFacts) -> bool,
    /// What makes it count whole cards in the order of their addresses. Without any, it counts as ROCm does.
    by_address: &'static [(&'static str, &'static str)],
}

const RUNTIMES: [Runtime; 3] = [
    Runtime {
        vendor: "nvidia",
        variable: "CUDA_VISIBLE_DEVICES",
        takes_uuid: |_| true,
        by_address: &[("CUDA_DEVICE_ORDER", "PCI_BUS_ID")],
    },
    Runtime {
        vendor: "amd",
        variable: "ROCR_VISIBLE_DEVICES",
        // A card's partitions share its id, or have none.
        takes_uuid: |gpu| gpu.partitions.is_empty(),
        by_address: &[],
    },
    Runtime {
        vendor: "intel",
        variable: "ZE_AFFINITY_MASK",
        takes_uuid: |_| false,
        by_address: &[
            ("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1"),
            ("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE"),
        ],
    },
];

/// `units` has each GPU or MIG device with its UUID. The variables hold those where they can, and else positions.
pub(super) fn environment(
    node: NodeView,
    units: &[(&Slot, Option<String>)],
) -> BTreeMap<String, String> {
    let mut environment = BTreeMap::new();
    for runtime in RUNTIMES {
        let own: Vec<_> =
            units.iter().filter(|(slot, _)| slot.facts.vendor() == runtime.vendor).collect();
        if own.is_empty() {
            continue;
        }
        let uuids = own
            .iter()
            .map(|(slot, uuid)| uuid.clone().filter(|_| (runtime.takes_uuid)(&slot.facts)));
        let devices = uuids.collect::<Option<Vec<_>>>().unwrap_or_else(|| {
            environment.extend(
                runtime.by_address.iter().map(|&(name, value)| (name.into(), value.into())),
            );
            let is_own = |gpu: &GpuFacts| own.iter().any(|(slot, _)| slot.facts.slot == gpu.slot);
            let positions = runtime.devices(node).into_iter().enumerate();
            positions.filter(|(_, gpu)| is_own(gpu)).map(|(at, _)| at.to_string()).collect()
        });
        // Set the variable even if it is empty: without it, a program would see every GPU.
        environment.insert(runtime.variable.to_owned(), devices.join(","));
    }
    environment
}

impl Runtime {
    /// The card of each device that the runtime counts, in its order.
    fn devices<'a>(&self, node: NodeView<'a>) -> Vec<&'a GpuFacts> {
        let is_counted = |gpu: &&GpuFacts| {
            gpu.vendor() == self.vendor && matches!(gpu.state(), GpuState::Ok | GpuState::Suspended)
        };
        let mut gpus: Vec<_> = node.slots().map(|slot| &slot.facts).filter(is_counted).collect();
        if !self.by_address.is_empty() {
            return gpus;
        }
        // ROCm counts each partition, in the order in which the kernel made the render nodes.
        gpus.sort_by_key(|gpu| gpu.render_minor);
        gpus.into_iter()
            .flat_map(|gpu| std::iter::repeat_n(gpu, gpu.partitions.len().max(1)))
            .collect()
    }
}
