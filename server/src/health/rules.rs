//! The table of rules. A new rule is one new row, and its function.

use gpuinv_model::text::{did_you_mean, truncate};
use gpuinv_proto::v1::Health;

use super::{
    Context, PortSubject, Problem, Subject, breakdowns, counter_rules as counters,
    diag_rules as diag, fault_rules as faults, gpu_rules as gpu, node_rules as node, outliers,
    port_rules as port,
    server_rules::{SERVER_CLOCK, SERVER_UNWRITABLE},
};
use crate::state::{Ledger, record::Slot};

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
#[derive(Clone, Copy)]
pub(crate) struct Flags {
    /// The evidence lies in the past, so a finding can be cleared without being found again at once.
    pub clearable: bool,
    /// A finding on a node or a switch counts against the health of each of the node's GPUs.
    pub(super) affects_gpus: bool,
    /// Warnings open on a stale node too. Other rules' warnings would rest on old data.
    pub(super) warns_while_stale: bool,
    /// The evidence comes from the GPU's driver, so a finding stays open while that is silent.
    pub(super) needs_driver: bool,
}

impl Flags {
    pub(super) const NONE: Self = Self {
        clearable: false,
        affects_gpus: false,
        warns_while_stale: false,
        needs_driver: false,
    };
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
    /// Runs once for the node, since a port that it lacks can be a problem too.
    Port(fn(Context) -> Vec<(PortSubject, Problem)>),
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
            Self::Port(check) => {
                for (port, problem) in check(context) {
                    found(Subject::Port(port), problem);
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
    "sensors_failing": Unspecified, Gpu(gpu::failing_sensors) needs_driver,
        "For three ticks, sensors that should work give errors, nonsense or nothing. It is critical if none works, or none shows whether the GPU is in use",
        "Read the node's kernel log, then reset the GPU or reboot.";
    "fabric_down": Critical, Gpu(gpu::fabric_down) needs_driver,
        "A GPU has failed to join its NVLink fabric, or has not joined it for two minutes",
        "Check that the fabric manager runs and has the driver's version, and read its log. Then reset all the node's GPUs.";
    "fabric_unhealthy": Unspecified, Gpu(gpu::fabric_unhealthy) needs_driver,
        "The driver calls a GPU's fabric unhealthy (critical) or limited",
        "Read the fabric manager's log, and check the partition and the switch trays.";
    "unlicensed": Unspecified, Gpu(gpu::unlicensed) needs_driver,
        "A virtual GPU has no licence. It is critical after 20 minutes, when the driver slows it",
        "Check nvidia-gridd on the node, its token, and the licence server.";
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
        "sysfs, NVML, OpenCL or the kernel log failed or timed out, or NVIDIA's driver is there without NVML",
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
    "pcie_narrow": Warning, Gpu(gpu::narrow_link) needs_driver clearable,
        "For three ticks, a link that is not resting has fewer lanes than it has had, or than its peers'",
        "Reseat the card and its riser, then power-cycle the node.";
    "pcie_slow": Warning, Gpu(gpu::slow_link) needs_driver clearable,
        "For a minute at 50% utilisation or more, a link is Gen1, or slower than it has been or than its peers'",
        "Check the slot's speed in the firmware settings, then reseat the card.";
    "links_down": Warning, Gpu(gpu::links_down) needs_driver clearable,
        "A GPU has fewer NVLink or XGMI links up than it has had, or than the others of its board or its peers; or none, on a board with NVSwitches",
        "Reset the GPU. If the links stay down, check the bridge or the fabric manager.";
    "pcie_errors": Unspecified, Gpu(counters::on_pcie) needs_driver clearable,
        "PCIe replays or AER errors pass their [limits](#error-counters). A fatal one is critical",
        "Reseat the card and its riser. If the errors follow the card, return it.";
    "link_errors": Unspecified, Gpu(counters::on_links) needs_driver clearable,
        "NVLink or XGMI errors pass their [limits](#error-counters), or the bit error rate is over 1e-9. A failed recovery is critical",
        "Drain the GPU and reset it. If the errors return, reseat the card or its bridge.";
    "ecc_corrected": Warning, Gpu(counters::on_memory) needs_driver clearable,
        "Corrected memory errors climb past their [limit](#error-counters)",
        "Reset the GPU when its job has ended. If they climb again, run the maker's field diagnostic.";
    "ecc_uncorrected": Critical, Gpu(gpu::uncorrected_errors) needs_driver clearable,
        "There were uncorrected memory errors since the driver loaded",
        "Drain the GPU and reset it, so that the memory is remapped.";
    "remap_pending": Warning, Gpu(gpu::remap_pending) needs_driver,
        "A row remap, page retirement or other repair waits for a reset",
        "Reset the GPU when its job has ended.";
    "remap_failed": Critical, Gpu(gpu::remap_failed) needs_driver,
        "The driver says that a row remap or a page retirement failed",
        "Run the maker's field diagnostic, and return the card. `gpuinv show SERIAL` has its history.";
    "spare_memory_low": Warning, Gpu(gpu::spare_memory_low) needs_driver,
        "A memory bank has no spare row left, or a GPU has used nearly all the remaps or retirements that it may",
        "Plan to replace the card: its next memory error may be beyond repair.";
    "sram_worn": Critical, Gpu(gpu::sram_worn) needs_driver,
        "The driver says that uncorrected errors in the on-chip memory have passed the maker's threshold",
        "Run the maker's field diagnostic, and return the card.";
    "recovery_needed": Critical, Gpu(gpu::recovery_needed) needs_driver,
        "The driver asks for a reset, a reboot or a drain",
        "Drain the GPU, and do what the driver asks.";
    "thermal_slowdown": Warning, Gpu(gpu::thermal_slowdown) needs_driver,
        "Heat has held the clocks down for a minute",
        "Check the fans, the airflow and the heat sink.";
    "hardware_slowdown": Warning, Gpu(gpu::hardware_slowdown) needs_driver,
        "A hardware slowdown or the power brake has been on for a minute",
        "Check the power supplies and the card's power cables.";
    "power_limit_differs": Warning, Gpu(outliers::power_limit_differs) needs_driver,
        "A GPU's power limit is 10% or more from that of its board's others, or of its peers",
        "Set the limit that the others have, with `gpuinv-agent features set` on the node.";
    "ecc_differs": Warning, Gpu(outliers::ecc_differs) needs_driver,
        "A GPU's ECC mode is not that of its board's others, or of its peers",
        "Set the mode that the others have, and reset the GPU.";
    "runs_hot": Warning, Gpu(outliers::runs_hot) needs_driver,
        "A GPU is at 75 °C or more, and 20 °C hotter than [others at like load](#outliers)",
        "Check its fans, its airflow or coolant, and its heat sink. `gpuinv report outliers` has the figures.";
    "runs_slow": Warning, Gpu(outliers::runs_slow) needs_driver,
        "A fully used GPU that has power to spare is clocked 25% below [others](#outliers)",
        "Look for clocks that were locked and not reset, then check its power cables. `gpuinv report outliers` has the figures.";
    "xid": Unspecified, Gpu(faults::xids) clearable,
        "The driver logged an Xid in this boot; its [class](#xids) decides",
        "Look the code up in NVIDIA's Xid catalog.";
    "sxid": Unspecified, Switch(faults::on_switches) affects_gpus clearable,
        "An NVSwitch logged an SXid in this boot. It counts against all the node's GPUs",
        "Drain the node, then reset all its GPUs and switches, or reboot.";
    "driver_fault": Unspecified, Gpu(faults::others) clearable,
        "In this boot a reset failed or the driver gave the GPU up (critical), or the kernel could not recover its PCIe link",
        "Read the node's kernel log. If it happens again, reseat the card.";
    "repeated_faults": Critical, Gpu(breakdowns::repeated) clearable,
        "In three boots within 30 days a card logged a critical fault, left the bus, or had a fatal memory or link error; or it failed its tests three times, with passes between. It follows the card, and no reboot ends it",
        "Reseat or replace the card. After a repair, `gpuinv resolve` this. `gpuinv show SERIAL` has its history.";
    "diag_failed": Critical, Gpu(diag::failed) clearable,
        "A card failed [its tests](diagnostics.md#what-the-fleet-remembers). It follows the card, and no reboot ends it",
        "Reset the GPU, and run `gpuinv diag --level full`. If it fails again, return the card. `gpuinv show SERIAL` has each run.";
    "diag_slow": Warning, Gpu(diag::slow) clearable,
        "In two runs of its tests a card was [slower](diagnostics.md#slow-cards) than its siblings, its peers or its own best; or it was throttled in one",
        "Check its cooling, its power cables and its link, and look for locked clocks. `gpuinv show SERIAL` has the figures.";
    "port_down": Warning, Port(port::down) clearable,
        "A network port was active, or is on the node's peers, and is not",
        "Check its cable, its switch port and the subnet manager. If it is meant to be unused, `gpuinv resolve --accept` this.";
    "port_slow": Warning, Port(port::slow) clearable,
        "A network port is slower than it has been, or than on the node's peers",
        "Reseat or replace its cable, and check its switch port.";
    "port_flapping": Warning, Port(port::flapping) clearable,
        "A network port went down three times in 12 hours",
        "Replace its cable or transceiver.";
    "port_errors": Warning, Port(port::errors) clearable,
        "A network port's errors pass their [limits](#error-counters), or fill their counter",
        "Clean, reseat or replace its cable, and reset its counters. `gpuinv ports` has them.";
};

impl Rule {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        RULES.iter().find(|rule| rule.name == name)
    }
}

fn built_in_names<'a>() -> impl Iterator<Item = &'a str> {
    RULES.iter().map(|rule| rule.name).chain([SERVER_UNWRITABLE, SERVER_CLOCK])
}

pub(crate) fn is_built_in(name: &str) -> bool {
    built_in_names().any(|known| known == name)
}

/// Refuses a rule name that does not exist, and suggests the nearest one.
pub(crate) fn check_names(ledger: &Ledger, names: &[String]) -> Result<(), String> {
    let known: Vec<_> =
        built_in_names().chain(ledger.site_rules().map(|rule| rule.name.as_str())).collect();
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
