//! The table of rules. A new rule is one new row, and its function.

use gpuinv_model::text::did_you_mean;

use super::{Case, Symptom, gpu_rules as gpu, node_rules as node, xids};
use crate::fleet::record::Slot;

pub(crate) struct Rule {
    pub name: &'static str,
    pub(super) check: Check,
    /// Its evidence lies in the past, so a finding can be cleared without being found again at once.
    pub clearable: bool,
    pub(super) action: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum Check {
    Node(fn(Case) -> Vec<Symptom>),
    /// Its findings count against the health of each of the node's GPUs.
    NodeAndItsGpus(fn(Case) -> Vec<Symptom>),
    Gpu(fn(Case, &Slot) -> Vec<Symptom>),
}

/// A function may give an `Option` or a `Vec`.
macro_rules! rules {
    ($($name:literal: $scope:ident($function:path) $($clearable:ident)?, $action:literal;)*) => {
        &[$(Rule {
            name: $name,
            check: rules!(@check $scope $function),
            clearable: !stringify!($($clearable)?).is_empty(),
            action: $action,
        }),*]
    };
    (@check Gpu $function:path) => { Check::Gpu(|case, slot| Vec::from_iter($function(case, slot))) };
    (@check $scope:ident $function:path) => { Check::$scope(|case| Vec::from_iter($function(case))) };
}

pub(super) const RULES: &[Rule] = rules! {
    "gpu_missing": Gpu(gpu::missing),
        "Power-cycle the node, then reseat the card. If it was taken out on purpose, `gpuinv retire` it.";
    "gpu_unresponsive": Gpu(gpu::unresponsive),
        "Read the node's kernel log, then reset the GPU or reboot.";
    "gpu_no_driver": Gpu(gpu::no_driver),
        "Load its driver. After a kernel upgrade, the module may have to be built again.";
    "gpu_duplicate": Gpu(gpu::duplicate),
        "Check that two agents do not report one machine, and that virtual GPUs have UUIDs of their own.";
    "few_gpus": Node(node::few_gpus),
        "Compare `lspci` with a peer's. If the node is meant to have fewer, say so with `gpuinv expect`.";
    "node_stale": NodeAndItsGpus(node::stale),
        "Check that the node is up and that its agent reaches the server. If it is gone, `gpuinv retire` it.";
    "node_absent": Node(node::absent),
        "Start the agent on it, under this name. If there is no such node, `gpuinv retire` it.";
    "source_failing": NodeAndItsGpus(node::failing_sources),
        "Run `gpuinv-agent scan` on the node, and repair or reload the driver.";
    "clock_skew": Node(node::clock_skew),
        "Check NTP on the node. Stored times are corrected meanwhile.";
    "spool_failing": Node(node::spool_failing),
        "Free space in the agent's state folder, or make it writable.";
    "driver_differs": NodeAndItsGpus(node::driver_differs),
        "Install the driver that its peers have.";
    "vbios_differs": Gpu(gpu::vbios_differs),
        "Ask the maker for the firmware that its peers have.";
    "pcie_narrow": Gpu(gpu::narrow_link) clearable,
        "Reseat the card and its riser, then power-cycle the node.";
    "pcie_slow": Gpu(gpu::slow_link) clearable,
        "Check the slot's speed in the firmware settings, then reseat the card.";
    "links_down": Gpu(gpu::links_down) clearable,
        "Reset the GPU. If the links stay down, check the bridge or the fabric manager.";
    "ecc_uncorrected": Gpu(gpu::uncorrected_errors) clearable,
        "Drain the GPU and reset it, so that the memory is remapped.";
    "remap_pending": Gpu(gpu::remap_pending),
        "Reset the GPU when its job has ended.";
    "remap_failed": Gpu(gpu::remap_failed),
        "Run the maker's field diagnostic, and return the card. `gpuinv show SERIAL` has its history.";
    "recovery_needed": Gpu(gpu::recovery_needed),
        "Drain the GPU, and do what the driver asks.";
    "thermal_slowdown": Gpu(gpu::thermal_slowdown),
        "Check the fans, the airflow and the heat sink.";
    "hardware_slowdown": Gpu(gpu::hardware_slowdown),
        "Check the power supplies and the card's power cables.";
    "xid": Gpu(xids::on_gpu) clearable,
        "Look the code up in NVIDIA's Xid catalog.";
    "sxid": NodeAndItsGpus(xids::on_switches) clearable,
        "Drain the node, then reset all its GPUs and switches, or reboot.";
};

impl Rule {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        RULES.iter().find(|rule| rule.name == name)
    }
}

pub(crate) fn check_names(names: &[String]) -> Result<(), String> {
    let Some(unknown) = names.iter().find(|name| Rule::named(name).is_none()) else {
        return Ok(());
    };
    let known: Vec<_> = RULES.iter().map(|rule| rule.name).collect();
    let unknown = gpuinv_model::text::truncate(unknown, 100);
    Err(match did_you_mean(unknown, known.iter().copied()) {
        hint if hint.is_empty() => {
            format!("there is no rule '{unknown}'; there are {}", known.join(", "))
        }
        hint => format!("there is no rule '{unknown}'{hint}"),
    })
}
