//! Rules that judge one GPU.

use gpuinv_model::text::counted;
use gpuinv_proto::v1::GpuState;

use super::{Context, Problem, peers};
use crate::state::{derived::Derived, events::describe, record::Slot, view::NodeView};

/// A GPU's derived state, only while it answers. Otherwise its last readings would keep a finding open
/// for ever.
fn current_derived<'a>(node: NodeView<'a>, slot: &Slot) -> Option<&'a Derived> {
    node.derived(slot).filter(|_| slot.facts.state() == GpuState::Ok)
}

pub(super) fn missing(_: Context, slot: &Slot) -> Option<Problem> {
    (slot.facts.state() == GpuState::Missing).then(|| {
        let evidence = format!("{} was here, and no source sees it now", describe(&slot.facts));
        Problem::new(slot.changed_ms, "a GPU is gone", evidence).per_occurrence()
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
    let since_ms = match &fleet.ledger.card(slot.card)?.stays[..] {
        [_, .., last] => last.since_ms,
        _ => return None,
    };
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

/// The better value that was expected, and words for its source: the GPU's own past, or its peers.
fn shortfall<T: Copy + PartialOrd>(
    value: T,
    own_best: T,
    norm: Option<T>,
) -> Option<(T, &'static str)> {
    [(Some(own_best), "it has had"), (norm, "its peers have")]
        .into_iter()
        .find_map(|(better, whose)| Some((better.filter(|&better| value < better)?, whose)))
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
    let norm = peers.same_slot(node, slot).and_then(|votes| votes.links.majority_if_outlier(links));
    let (better, whose) = shortfall(links, slot.max_links, norm)?;
    let kind = if slot.facts.vendor() == "amd" { "XGMI link" } else { "NVLink" };
    Some(Problem::new(
        slot.changed_ms,
        format!("a GPU has {} up", counted(links as usize, kind)),
        format!("{whose} {better}"),
    ))
}

pub(super) fn uncorrected_errors(Context { node, .. }: Context, slot: &Slot) -> Option<Problem> {
    let errors = node.derived(slot)?.uncorrected.filter(|errors| errors.value > 0)?;
    let evidence = format!("{} since the driver loaded", errors.value);
    Some(
        Problem::new(errors.since_ms, "a GPU has uncorrected memory errors", evidence)
            .per_occurrence(),
    )
}

pub(super) fn remap_pending(_: Context, slot: &Slot) -> Option<Problem> {
    let repair = slot.facts.memory_repair?;
    let evidence = match () {
        () if repair.remap_pending() => "a row remap is pending",
        () if repair.retirement_pending() => "a page retirement is pending",
        () => return None,
    };
    Some(Problem::new(slot.changed_ms, "a memory repair waits for a reset", evidence))
}

pub(super) fn remap_failed(_: Context, slot: &Slot) -> Option<Problem> {
    let evidence = || format!("{} has the failure flag set", describe(&slot.facts));
    slot.facts
        .memory_repair?
        .remap_failed()
        .then(|| Problem::new(slot.changed_ms, "a row remap has failed", evidence()))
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
