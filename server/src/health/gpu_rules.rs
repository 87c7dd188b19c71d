//! Rules that judge one GPU.

use gpuinv_model::{Metric, text::counted, time::MINUTE};
use gpuinv_proto::v1::{FabricState, GpuState, Health, LinkEnd, LinkKind};

use super::{
    Context, Problem, STARTUP_TIME,
    peers::{self, Among, shortfall},
};
use crate::state::{derived::Derived, events::describe, record::Slot, view::NodeView};

/// NVIDIA's driver slows an unlicensed virtual GPU after this long.
const LICENCE_GRACE: i64 = 20 * MINUTE;
/// NVIDIA's GPUs have room for 512 remapped rows, or for 64 retired pages.
const MAX_REMAPPED_ROWS: u32 = 500;
const MAX_RETIRED_PAGES: u32 = 60;

/// A GPU's derived state, only while it answers. Otherwise its last readings would keep a finding open
/// for ever.
fn current_derived<'a>(node: NodeView<'a>, slot: &Slot) -> Option<&'a Derived> {
    node.derived(slot).filter(|_| slot.facts.state() == GpuState::Ok)
}

pub(super) fn missing(Context { node, .. }: Context, slot: &Slot) -> Option<Problem> {
    (slot.facts.state() == GpuState::Missing).then(|| {
        let evidence = "it was here, and no source sees it now";
        let problem = Problem::new(slot.changed_ms, "a GPU is gone", evidence).per_occurrence();
        // One that is missing from the start of a boot may have been taken out.
        Problem { is_breakdown: slot.changed_ms > node.state.booted_ms, ..problem }
    })
}

pub(super) fn unresponsive(_: Context, slot: &Slot) -> Option<Problem> {
    (slot.facts.state() == GpuState::Unresponsive).then(|| {
        Problem::new(slot.changed_ms, "a GPU does not answer its driver", slot.facts.state_reason())
    })
}

/// Many built-in GPUs need no driver, so this requires evidence that the GPU should have one.
pub(super) fn no_driver<'a>(
    Context { node, peers, .. }: Context<'a>,
    slot: &'a Slot,
) -> Option<Problem> {
    let evidence = match slot.facts.state() {
        GpuState::NoDriver if slot.facts.uuid.is_some() || slot.facts.memory_bytes.is_some() => {
            "it has had one"
        }
        GpuState::NoDriver if peers::driver(node, slot).is_some() => "its neighbours have one",
        GpuState::NoDriver => peers
            .group(node, slot)?
            .has_driver
            .majority_if_outlier(false)
            .map(|_| "its peers have one")?,
        _ => return None,
    };
    Some(Problem::new(slot.changed_ms, "a GPU has no driver", evidence))
}

pub(super) fn duplicate(Context { fleet, now_ms, .. }: Context, slot: &Slot) -> Option<Problem> {
    if !fleet.ledger.has_moved(slot.card) {
        return None;
    }
    let since_ms = fleet.ledger.card(slot.card)?.stays.last()?.since_ms;
    let claims = |slot: &Slot| {
        let node = fleet.view(&slot.node, now_ms).filter(|node| !node.stale);
        slot.facts.state() == GpuState::Ok
            && node.is_some_and(|node| node.last_seen_ms() > Some(since_ms))
    };
    let other = fleet
        .ledger
        .slots_of(slot.card)
        .into_iter()
        .find(|other| other.node != slot.node && claims(other))?;
    let evidence = format!("{} reports {} too", other.place(), describe(&slot.facts));
    claims(slot).then(|| Problem::new(since_ms, "two nodes report one card", evidence))
}

pub(super) fn vbios_differs<'a>(
    Context { node, peers, .. }: Context<'a>,
    slot: &'a Slot,
) -> Option<Problem> {
    let vbios = slot.facts.vbios.as_deref().filter(|_| slot.facts.state() != GpuState::Missing)?;
    let norm = peers.group(node, slot)?.vbioses.majority_if_outlier(vbios)?;
    Some(Problem::new(
        slot.changed_ms,
        format!("a GPU has VBIOS {vbios}"),
        format!("its peers have {norm}"),
    ))
}

pub(super) fn narrow_link<'a>(
    Context { node, peers, .. }: Context<'a>,
    slot: &'a Slot,
) -> Option<Problem> {
    let level = current_derived(node, slot)?.width;
    // Skip the comparison with peers for a link at the card's full width.
    let width = level.steady.filter(|width| {
        Some(width.value) != slot.facts.pcie_max_width.map(i64::from) || width.value < level.best
    })?;
    let norm =
        peers.same_slot(node, slot).and_then(|votes| votes.widths.majority_if_outlier(width.value));
    let (better, whose) = shortfall(width.value, level.best, norm)?;
    Some(Problem::new(
        width.since_ms,
        format!("a PCIe link is x{}", width.value),
        format!("{whose} x{better}"),
    ))
}

pub(super) fn slow_link<'a>(
    Context { node, peers, .. }: Context<'a>,
    slot: &'a Slot,
) -> Option<Problem> {
    let (level, max_gen) =
        (current_derived(node, slot)?.generation, slot.facts.pcie_max_gen.map(i64::from));
    let generation = level
        .steady
        .filter(|generation| Some(generation.value) != max_gen || generation.value < level.best)?;
    let norm = peers
        .same_slot(node, slot)
        .and_then(|votes| votes.generations.majority_if_outlier(generation.value));
    // A slot may be older than its card, but no slot that holds a GPU is Gen1.
    let first_generation = || {
        max_gen
            .filter(|&max_gen| generation.value == 1 && max_gen > 1)
            .map(|max_gen| (max_gen, "it supports"))
    };
    let (better, whose) =
        shortfall(generation.value, level.best, norm).or_else(first_generation)?;
    let summary = format!("a PCIe link is Gen{} under load", generation.value);
    Some(Problem::new(generation.since_ms, summary, format!("{whose} Gen{better}")))
}

pub(super) fn links_down<'a>(
    Context { node, peers, .. }: Context<'a>,
    slot: &'a Slot,
) -> Option<Problem> {
    let links = peers::counted_links(slot)?;
    let usual = || {
        let (usual, among) =
            peers.usual_if_outlier(node, slot, peers::counted_links, |votes| &votes.links)?;
        // Cards are bridged in pairs, which may leave one over.
        let is_evidence =
            among == Among::Peers || !peers::siblings(node, slot).all(is_bridged_at_most);
        (links < usual && is_evidence).then(|| format!("{} have {usual}", among.describe()))
    };
    let own_best = (links < slot.max_links).then(|| format!("it has had {}", slot.max_links));
    let has_switches = !node.state.facts.nvswitches.is_empty() && !slot.facts.links.is_empty();
    let unswitched = || (links == 0 && has_switches).then(|| "its board has NVSwitches".to_owned());
    let evidence = own_best.or_else(usual).or_else(unswitched)?;
    let kind = if slot.facts.vendor() == "amd" { "XGMI link" } else { "NVLink" };
    let summary = format!("a GPU has {} up", counted(links as usize, kind));
    Some(Problem::new(slot.changed_ms, summary, evidence).after_startup(node))
}

/// Whether the GPU's links lead to one other GPU, if to anything.
fn is_bridged_at_most(slot: &Slot) -> bool {
    let mut active = slot.facts.links.iter().filter(|link| link.active);
    let first = active.next();
    first.is_none_or(|link| link.kind() == LinkKind::Nvlink && link.far_end() == LinkEnd::Gpu)
        && active.next().is_none()
}

pub(super) fn failing_sensors(Context { node, .. }: Context, slot: &Slot) -> Option<Problem> {
    let derived = current_derived(node, slot)?;
    let failing = derived.failing_sensors.steady?;
    // Only NVML tells a sensor that fails from one that the card lacks.
    let expected = if slot.facts.vendor() == "nvidia" { !0 } else { derived.proven_sensors };
    let bits = Some(failing.value & expected).filter(|&bits| bits != 0)?;
    let latest = node.live?.latest(&slot.facts.slot);
    let are_lost = |metrics: [Metric; 3]| {
        metrics.iter().all(|&metric| latest.get(metric).is_none())
            && metrics.iter().any(|metric| bits & metric.sensor_bit() != 0)
    };
    let is_blind = are_lost([Metric::Util, Metric::Temp, Metric::Power])
        || are_lost([Metric::Util, Metric::MemoryUsed, Metric::ProcessCount]);
    let evidence = format!("there is no reading of: {}", Metric::FailingSensors.value(Some(bits)));
    let severity = Some(if is_blind { Health::Critical } else { Health::Warning });
    Some(Problem { severity, ..Problem::new(failing.since_ms, "a GPU's sensors fail", evidence) })
}

pub(super) fn fabric_down(Context { node, now_ms, .. }: Context, slot: &Slot) -> Option<Problem> {
    let fabric = slot.facts.fabric.as_ref().filter(|_| node.state.lacks_fabric(slot))?;
    let (since_ms, summary) = (slot.fabric_changed_ms, "a GPU has not joined its NVLink fabric");
    if fabric.state() == FabricState::Failed {
        return Some(Problem::new(
            since_ms,
            summary,
            format!("it failed with NVML's error {}", fabric.error()),
        ));
    }
    let evidence = format!("its state stays {}", fabric.state().name().replace('_', " "));
    let opens_ms = (since_ms <= now_ms + STARTUP_TIME).then_some(since_ms + STARTUP_TIME);
    Some(Problem { opens_ms, ..Problem::new(since_ms, summary, evidence) })
}

pub(super) fn fabric_unhealthy(Context { node, .. }: Context, slot: &Slot) -> Option<Problem> {
    let fabric = slot.facts.fabric.as_ref().filter(|_| !node.state.lacks_fabric(slot))?;
    let summary = match fabric.health() {
        Health::Critical => "a GPU's NVLink fabric is unhealthy",
        Health::Warning => "a GPU's NVLink fabric is limited",
        Health::Ok | Health::Unspecified => return None,
    };
    let evidence = match &fabric.problems[..] {
        [] => "the driver says so".to_owned(),
        problems => format!("the driver says: {}", problems.join(", ").replace('_', " ")),
    };
    Some(Problem {
        severity: Some(fabric.health()),
        ..Problem::new(slot.changed_ms, summary, evidence)
    })
}

pub(super) fn unlicensed(Context { node, now_ms, .. }: Context, slot: &Slot) -> Option<Problem> {
    if slot.facts.licensed != Some(false) {
        return None;
    }
    // The slot also changes with its other facts.
    let mut open = node.state.findings.iter().filter(|record| record.gone_ms.is_none());
    let known = open.find(|record| record.identity() == ("unlicensed", Some(slot.card), ""));
    let since_ms =
        known.map_or(slot.changed_ms, |record| record.finding.since_ms).max(node.state.booted_ms);
    let severity =
        Some(if now_ms - since_ms < LICENCE_GRACE { Health::Warning } else { Health::Critical });
    let problem = Problem::new(since_ms, "a virtual GPU has no licence", "the driver says so");
    Some(Problem { severity, ..problem.after_startup(node) })
}

pub(super) fn uncorrected_errors(Context { node, .. }: Context, slot: &Slot) -> Option<Problem> {
    let errors = node.derived(slot)?.uncorrected.filter(|errors| errors.value > 0)?;
    let evidence = format!("{} since the driver loaded", errors.value);
    // The same count after a reboot is of new errors.
    let since_ms = errors.since_ms.max(node.state.booted_ms);
    let problem = Problem::new(since_ms, "a GPU has uncorrected memory errors", evidence);
    let is_breakdown = node.live?.latest(&slot.facts.slot).get(Metric::EccUncorrected).is_some();
    Some(Problem { is_breakdown, ..problem.per_occurrence() })
}

pub(super) fn remap_pending(_: Context, slot: &Slot) -> Option<Problem> {
    let repair = slot.facts.memory_repair?;
    let evidence = match () {
        () if repair.remap_pending() => "a row remap or a like repair is pending",
        () if repair.retirement_pending() => "a page retirement is pending",
        () => return None,
    };
    Some(Problem::new(slot.changed_ms, "a memory repair waits for a reset", evidence))
}

pub(super) fn remap_failed(_: Context, slot: &Slot) -> Option<Problem> {
    let repair = if slot.facts.vendor() == "amd" { "page retirement" } else { "row remap" };
    slot.facts.memory_repair?.remap_failed().then(|| {
        Problem::new(
            slot.changed_ms,
            format!("a {repair} has failed"),
            "the driver has set its failure flag",
        )
    })
}

pub(super) fn spare_memory_low(_: Context, slot: &Slot) -> Option<Problem> {
    let repair = slot.facts.memory_repair.filter(|repair| !repair.remap_failed())?;
    let evidence = if repair.exhausted_banks() > 0 {
        format!("no spare row is left in {}", counted(repair.exhausted_banks() as usize, "bank"))
    } else if repair.remapped_uncorrectable() >= MAX_REMAPPED_ROWS {
        format!("{} rows are remapped after uncorrectable errors", repair.remapped_uncorrectable())
    } else if repair.retired_pages() >= MAX_RETIRED_PAGES && slot.facts.vendor() == "nvidia" {
        format!("{} pages are retired", repair.retired_pages())
    } else {
        return None;
    };
    Some(Problem::new(slot.changed_ms, "a GPU is running out of spare memory", evidence))
}

pub(super) fn sram_worn(_: Context, slot: &Slot) -> Option<Problem> {
    let (summary, evidence) =
        ("a GPU's on-chip memory is failing", "its errors have passed the maker's threshold");
    slot.facts
        .memory_repair?
        .sram_threshold_exceeded()
        .then(|| Problem::new(slot.changed_ms, summary, evidence))
}

pub(super) fn recovery_needed(_: Context, slot: &Slot) -> Option<Problem> {
    let action = slot.facts.recovery_action.as_deref().filter(|&action| action != "none")?;
    Some(Problem::new(
        slot.changed_ms,
        format!("the driver asks for: {}", action.replace('_', " ")),
        "its recovery action says so",
    ))
}

pub(super) fn thermal_slowdown(Context { node, .. }: Context, slot: &Slot) -> Option<Problem> {
    let since_ms = current_derived(node, slot)?.thermal.since_ms()?;
    Some(Problem::new(
        since_ms,
        "a GPU is slowed by heat",
        "its clocks have been held down for over a minute",
    ))
}

pub(super) fn hardware_slowdown(Context { node, .. }: Context, slot: &Slot) -> Option<Problem> {
    let since_ms = current_derived(node, slot)?.slowdown.since_ms()?;
    Some(Problem::new(
        since_ms,
        "a GPU is slowed by its hardware",
        "a slowdown or power brake has been on for over a minute",
    ))
}
