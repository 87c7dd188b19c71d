//! The table of rules. A new rule is one new row, and its function.

use gpuinv_model::text::{did_you_mean, truncate};
use gpuinv_proto::v1::Health;

use super::{
    Context, Problem, Subject, gpu_rules as gpu, node_rules as node,
    server_rules::{SERVER_CLOCK, SERVER_UNWRITABLE},
    xids,
};
use crate::state::record::Slot;

pub(crate) struct Rule {
    pub name: &'static str,
    /// `Unspecified` if each problem has its own severity.
    pub(super) severity: Health,
    pub(super) check: Check,
    pub flags: Flags,
    /// The rule's description in the manual.
    #[cfg(test)]
    pub(super) found_when: &'static str,
    pub(super) action: &'static str,
}

/// A rule's row lists those that are true.
pub(crate) struct Flags {
    /// The evidence lies in the past, so a finding can be cleared without being found again at once.
    pub clearable: bool,
    /// A finding on a node or a switch counts against the health of each of the node's GPUs.
    pub(super) affects_gpus: bool,
    /// Warnings open on a stale node too. Other rules' warnings would rest on old data.
    pub(super) warns_while_stale: bool,
}

impl Flags {
    const NONE: Self = Self { clearable: false, affects_gpus: false, warns_while_stale: false };
}

/// What a rule's findings are about, and the function that finds them. Each variant has its
/// counterpart in [`Subject`].
#[derive(Clone, Copy)]
pub(super) enum Check {
    Node(fn(Context) -> Vec<Problem>),
    /// Runs once for each of the node's GPUs.
    Gpu(fn(Context, &Slot) -> Vec<Problem>),
    /// Runs once for the node, and gives each problem with its switch's PCI address.
    Switch(fn(Context) -> Vec<(String, Problem)>),
}

impl Check {
    pub(super) fn run<'a>(self, context: Context<'a>, mut found: impl FnMut(Subject<'a>, Problem)) {
        match self {
            Self::Node(check) => {
                for problem in check(context) {
                    found(Subject::Node, problem);
                }
            }
            Self::Gpu(check) => {
                for slot in context.node.slots() {
                    for problem in check(context, slot) {
                        found(Subject::Gpu(slot), problem);
                    }
                }
            }
            Self::Switch(check) => {
                for (pci, problem) in check(context) {
                    found(Subject::Switch { pci }, problem);
                }
            }
        }
    }
}

/// Builds rules from rows of `"name": Severity, Check(function) flags, "found when", "action";`.
/// The function may return an `Option` or a `Vec`.
macro_rules! rules {
    ($($name:literal: $severity:ident, $subject:ident($function:path) $($flag:ident)*,
       $found_when:literal, $action:literal;)*) => {
        &[$(Rule {
            name: $name,
            severity: Health::$severity,
            check: rules!(@check $subject $function),
            flags: Flags { $($flag: true,)* ..Flags::NONE },
            #[cfg(test)]
            found_when: $found_when,
            action: $action,
        }),*]
    };
    (@check Gpu $function:path) => { Check::Gpu(|context, slot| Vec::from_iter($function(context, slot))) };
    (@check $subject:ident $function:path) => { Check::$subject(|context| Vec::from_iter($function(context))) };
}

pub(super) const RULES: &[Rule] = rules! {
    "gpu_missing": Critical, Gpu(gpu::missing),
        "A GPU was here and no source sees it, also after a reboot",
        "Power-cycle the node, then reseat the card. If it was taken out on purpose, `gpuinv retire` it.";
    "gpu_unresponsive": Critical, Gpu(gpu::unresponsive),
        "A GPU is on the bus, and its driver does not report it",
        "Read the node's kernel log, then reset the GPU or reboot.";
    "gpu_no_driver": Critical, Gpu(gpu::no_driver),
        "A GPU has no driver, though it had one, or its neighbours or peers do",
        "Load its driver. After a kernel upgrade, the module may have to be built again.";
    "gpu_duplicate": Warning, Gpu(gpu::duplicate),
        "Two fresh nodes report one card",
        "Check that two agents do not report one machine, and that virtual GPUs have UUIDs of their own.";
    "few_gpus": Critical, Node(node::few_gpus),
        "A node has fewer GPUs than `gpuinv expect` declared, or else than its peers. Its other GPUs stay available",
        "Compare `lspci` with a peer's. If the node is meant to have fewer, say so with `gpuinv expect`.";
    "node_stale": Warning, Node(node::stale) affects_gpus warns_while_stale,
        "A node has missed three ticks, and at least 3 s. Its GPUs are not available",
        "Check that the node is up and that its agent reaches the server. If it is gone, `gpuinv retire` it.";
    "node_absent": Warning, Node(node::absent),
        "A declared node has never joined",
        "Start the agent on it, under this name. If there is no such node, `gpuinv retire` it.";
    "source_failing": Warning, Node(node::failing_sources) affects_gpus,
        "sysfs, NVML, OpenCL or the kernel log failed or timed out",
        "Run `gpuinv-agent scan` on the node, and repair or reload the driver.";
    "clock_skew": Warning, Node(node::clock_skew),
        "A node's clock is over 30 s from the server's",
        "Check NTP on the node. Stored times are corrected meanwhile.";
    "spool_failing": Warning, Node(node::spool_failing),
        "An agent cannot write or read its spool",
        "Free space in the agent's state folder, or make it writable.";
    "report_truncated": Warning, Node(node::truncated),
        "A node has more GPUs, processes or the like than an agent may report",
        "What is left out is not watched. `gpuinv-agent scan` on the node shows what is reported.";
    "name_conflict": Warning, Node(node::name_conflict),
        "A second machine is refused the node's name, or reports under it in another case",
        "Give one of the two agents another --name.";
    "driver_differs": Warning, Node(node::driver_differs) affects_gpus,
        "A node's driver is not its peers'",
        "Install the driver that its peers have.";
    "vbios_differs": Warning, Gpu(gpu::vbios_differs),
        "A GPU's VBIOS is not its peers'",
        "Ask the maker for the firmware that its peers have.";
    "pcie_narrow": Warning, Gpu(gpu::narrow_link) clearable,
        "For three ticks, a link that is not resting has fewer lanes than it has had, or than its peers'",
        "Reseat the card and its riser, then power-cycle the node.";
    "pcie_slow": Warning, Gpu(gpu::slow_link) clearable,
        "For a minute at 50% utilisation or more, a link is Gen1, or slower than it has been or than its peers'",
        "Check the slot's speed in the firmware settings, then reseat the card.";
    "links_down": Warning, Gpu(gpu::links_down) clearable,
        "A GPU has fewer NVLink or XGMI links up than it has had, or than its peers",
        "Reset the GPU. If the links stay down, check the bridge or the fabric manager.";
    "ecc_uncorrected": Critical, Gpu(gpu::uncorrected_errors) clearable,
        "There were uncorrected memory errors since the driver loaded",
        "Drain the GPU and reset it, so that the memory is remapped.";
    "remap_pending": Warning, Gpu(gpu::remap_pending),
        "A row remap or page retirement waits for a reset",
        "Reset the GPU when its job has ended.";
    "remap_failed": Critical, Gpu(gpu::remap_failed),
        "The driver's flag says that a row remap failed",
        "Run the maker's field diagnostic, and return the card. `gpuinv show SERIAL` has its history.";
    "recovery_needed": Critical, Gpu(gpu::recovery_needed),
        "The driver asks for a reset, a reboot or a drain",
        "Drain the GPU, and do what the driver asks.";
    "thermal_slowdown": Warning, Gpu(gpu::thermal_slowdown),
        "Heat has held the clocks down for a minute",
        "Check the fans, the airflow and the heat sink.";
    "hardware_slowdown": Warning, Gpu(gpu::hardware_slowdown),
        "A hardware slowdown or the power brake has been on for a minute",
        "Check the power supplies and the card's power cables.";
    "xid": Unspecified, Gpu(xids::on_gpu) clearable,
        "The driver logged an Xid in this boot",
        "Look the code up in NVIDIA's Xid catalog.";
    "sxid": Critical, Switch(xids::on_switches) affects_gpus clearable,
        "An NVSwitch logged a fatal SXid in this boot. It counts against all the node's GPUs",
        "Drain the node, then reset all its GPUs and switches, or reboot.";
};

impl Rule {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        RULES.iter().find(|rule| rule.name == name)
    }
}

/// Refuses a rule name that does not exist, and suggests the nearest one.
pub(crate) fn check_names(names: &[String]) -> Result<(), String> {
    let known: Vec<_> =
        RULES.iter().map(|rule| rule.name).chain([SERVER_UNWRITABLE, SERVER_CLOCK]).collect();
    let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) else {
        return Ok(());
    };
    let unknown = truncate(unknown, 100);
    Err(match did_you_mean(unknown, known.iter().copied()) {
        hint if hint.is_empty() => {
            format!("there is no rule '{unknown}'; there are {}", known.join(", "))
        }
        hint => format!("there is no rule '{unknown}'{hint}"),
    })
}
