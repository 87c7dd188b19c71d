//! Rules that judge one GPU.

use gpuinv_model::text::counted;
use gpuinv_proto::v1::GpuState;

use super::{Case, Symptom, peers};
use crate::state::{derived::Derived, events::describe, record::Slot, view::NodeView};

/// The last readings of a GPU that no longer answers would never be contradicted.
fn current_vitals<'a>(node: NodeView<'a>, slot: &Slot) -> Option<&'a Derived> {
    node.derived(slot).filter(|_| slot.facts.state() == GpuState::Ok)
}

pub(super) fn missing(_: Case, slot: &Slot) -> Option<Symptom> {
    (slot.facts.state() == GpuState::Missing).then(|| {
        let evidence = format!("{} was here, and no source sees it now", describe(&slot.facts));
        Symptom::new(slot.changed_ms, "a GPU is gone", evidence).each_time_anew()
    })
}

pub(super) fn unresponsive(_: Case, slot: &Slot) -> Option<Symptom> {
    (slot.facts.state() == GpuState::Unresponsive).then(|| {
        Symptom::new(slot.changed_ms, "a GPU does not answer its driver", slot.facts.state_reason())
    })
}

/// Many a built-in GPU has never had a driver, and needs none.
pub(super) fn no_driver<'a>(Case { node, peers, .. }: Case<'a>, slot: &'a Slot) -> Option<Symptom> {
    let evidence = match slot.facts.state() {
        GpuState::NoDriver if slot.facts.uuid.is_some() || slot.facts.memory_bytes.is_some() => {
            "it has had one"
        }
        GpuState::NoDriver if peers::driver(node, slot).is_some() => "its neighbours have one",
        GpuState::NoDriver => {
            peers.group(node, slot)?.has_driver.norm_against(false).map(|_| "its peers have one")?
        }
        _ => return None,
    };
    Some(Symptom::new(slot.changed_ms, "a GPU has no driver", evidence))
}

pub(super) fn duplicate(Case { fleet, now_ms, .. }: Case, slot: &Slot) -> Option<Symptom> {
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
    claims(slot).then(|| Symptom::new(since_ms, "two nodes report one card", evidence))
}

pub(super) fn vbios_differs<'a>(
    Case { node, peers, .. }: Case<'a>,
    slot: &'a Slot,
) -> Option<Symptom> {
    let vbios = slot.facts.vbios.as_deref().filter(|_| slot.facts.state() != GpuState::Missing)?;
    let norm = peers.group(node, slot)?.vbioses.norm_against(vbios)?;
    Some(Symptom::new(
        slot.changed_ms,
        format!("a GPU has VBIOS {vbios}"),
        format!("its peers have {norm}"),
    ))
}

/// What a value falls short of, and whose that is.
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
    Case { node, peers, .. }: Case<'a>,
    slot: &'a Slot,
) -> Option<Symptom> {
    let level = current_vitals(node, slot)?.width;
    // A link at the card's full width needs no comparing.
    let width = level.steady.filter(|width| {
        Some(width.value) != slot.facts.pcie_max_width.map(i64::from) || width.value < level.best
    })?;
    let norm = peers.place(node, slot).and_then(|place| place.widths.norm_against(width.value));
    let (better, whose) = shortfall(width.value, level.best, norm)?;
    Some(Symptom::new(
        width.since_ms,
        format!("a PCIe link is x{}", width.value),
        format!("{whose} x{better}"),
    ))
}

pub(super) fn slow_link<'a>(Case { node, peers, .. }: Case<'a>, slot: &'a Slot) -> Option<Symptom> {
    let (level, most) =
        (current_vitals(node, slot)?.generation, slot.facts.pcie_max_gen.map(i64::from));
    let generation = level
        .steady
        .filter(|generation| Some(generation.value) != most || generation.value < level.best)?;
    let norm =
        peers.place(node, slot).and_then(|place| place.generations.norm_against(generation.value));
    // A slot may be older than its card, but none that holds a GPU is of the first generation.
    let first_generation =
        || most.filter(|&most| generation.value == 1 && most > 1).map(|most| (most, "it supports"));
    let (better, whose) =
        shortfall(generation.value, level.best, norm).or_else(first_generation)?;
    let summary = format!("a PCIe link is Gen{} under load", generation.value);
    Some(Symptom::new(generation.since_ms, summary, format!("{whose} Gen{better}")))
}

pub(super) fn links_down<'a>(
    Case { node, peers, .. }: Case<'a>,
    slot: &'a Slot,
) -> Option<Symptom> {
    let links = peers::counted_links(slot)?;
    let norm = peers.place(node, slot).and_then(|place| place.links.norm_against(links));
    let (better, whose) = shortfall(links, slot.most_links, norm)?;
    let kind = if slot.facts.vendor() == "amd" { "XGMI link" } else { "NVLink" };
    Some(Symptom::new(
        slot.changed_ms,
        format!("a GPU has {} up", counted(links as usize, kind)),
        format!("{whose} {better}"),
    ))
}

pub(super) fn uncorrected_errors(Case { node, .. }: Case, slot: &Slot) -> Option<Symptom> {
    let errors = node.derived(slot)?.uncorrected.filter(|errors| errors.value > 0)?;
    let evidence = format!("{} since the driver loaded", errors.value);
    Some(
        Symptom::new(errors.since_ms, "a GPU has uncorrected memory errors", evidence)
            .each_time_anew(),
    )
}

pub(super) fn remap_pending(_: Case, slot: &Slot) -> Option<Symptom> {
    let repair = slot.facts.memory_repair?;
    let evidence = match () {
        () if repair.remap_pending() => "a row remap is pending",
        () if repair.retirement_pending() => "a page retirement is pending",
        () => return None,
    };
    Some(Symptom::new(slot.changed_ms, "a memory repair waits for a reset", evidence))
}

pub(super) fn remap_failed(_: Case, slot: &Slot) -> Option<Symptom> {
    let evidence = || format!("{} has the failure flag set", describe(&slot.facts));
    slot.facts
        .memory_repair?
        .remap_failed()
        .then(|| Symptom::new(slot.changed_ms, "a row remap has failed", evidence()))
}

pub(super) fn recovery_needed(_: Case, slot: &Slot) -> Option<Symptom> {
    let action = slot.facts.recovery_action.as_deref().filter(|&action| action != "none")?;
    Some(Symptom::new(
        slot.changed_ms,
        format!("the driver asks for: {}", action.replace('_', " ")),
        "its recovery action says so",
    ))
}

pub(super) fn thermal_slowdown(Case { node, .. }: Case, slot: &Slot) -> Option<Symptom> {
    let since_ms = current_vitals(node, slot)?.thermal.since_ms()?;
    Some(Symptom::new(
        since_ms,
        "a GPU is slowed by heat",
        "its clocks have been held down for over a minute",
    ))
}

pub(super) fn hardware_slowdown(Case { node, .. }: Case, slot: &Slot) -> Option<Symptom> {
    let since_ms = current_vitals(node, slot)?.slowdown.since_ms()?;
    Some(Symptom::new(
        since_ms,
        "a GPU is slowed by its hardware",
        "a slowdown or power brake has been on for over a minute",
    ))
}
