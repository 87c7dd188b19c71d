//! Each card's history: its slots, faults, speeds and lifetime counters.

use std::{collections::BTreeSet, sync::OnceLock};

use gpuinv_proto::v1::{self, GpuState};

use super::{Selected, trouble::Troubles};
use crate::{
    health::SpeedNorms,
    policy::Policy,
    state::{Fleet, ledger::FaultOwner, record::Card},
};

pub(crate) fn cards<'a>(
    fleet: &'a Fleet,
    selected: &'a Selected,
    policy: &'a Policy,
    now_ms: i64,
) -> impl Iterator<Item = v1::Card> {
    let in_slot = selected.gpus(fleet, now_ms).map(|(_, slot)| slot.card);
    let named = selected.parts().flat_map(|(_, part)| part.cards.iter().copied());
    let mut seen = BTreeSet::new();
    let ids = in_slot.chain(named).filter(move |&id| seen.insert(id));
    let (norms, troubles) = (OnceLock::new(), Troubles::new(fleet, policy));
    ids.filter_map(move |id| {
        let card = fleet.ledger.card(id)?;
        Some(v1::Card {
            trouble: troubles.judge(card),
            ..card_message(fleet, card, &norms, now_ms)
        })
    })
}

fn card_message<'a>(
    fleet: &'a Fleet,
    card: &Card,
    norms: &OnceLock<SpeedNorms<'a>>,
    now_ms: i64,
) -> v1::Card {
    let slot = fleet
        .ledger
        .slots_of(card.id)
        .into_iter()
        .find(|slot| slot.facts.state() != GpuState::Missing);
    let derived = slot.and_then(|slot| fleet.view(&slot.node, now_ms)?.derived(slot));
    let tested = slot.filter(|_| fleet.ledger.card_diag(card.id).is_some());
    let speeds =
        tested.map(|slot| norms.get_or_init(|| SpeedNorms::collect(&fleet.ledger)).judge(slot));
    let last_known = card.last_known.as_deref();
    let stay = |(at, stay): (usize, &crate::state::record::Stay)| v1::Stay {
        node: stay.node.clone(),
        slot: stay.slot.clone(),
        since_ms: stay.since_ms,
        // A stay ends when the next begins at the latest, since the old node may report the loss late, or never.
        until_ms: stay
            .until_ms
            .into_iter()
            .chain(card.stays.get(at + 1).map(|next| next.since_ms))
            .min(),
    };
    v1::Card {
        id: card.id,
        facts: slot
            .map(|slot| &slot.facts)
            .or(last_known.map(|last_known| &last_known.facts))
            .cloned(),
        stays: card.stays.iter().enumerate().map(stay).collect(),
        retired: card.retired,
        trouble: None,
        speeds: speeds.unwrap_or_default(),
        diag_failure: (fleet.ledger.card_diag(card.id))
            .and_then(|diag| Some(diag.failed.as_ref()?.describe())),
        labels: fleet.ledger.card_labels(card.id).cloned().unwrap_or_default(),
        ecc_corrected_lifetime: derived
            .and_then(|derived| derived.ecc_corrected_lifetime)
            .or_else(|| last_known?.ecc_corrected_lifetime),
        ecc_uncorrected_lifetime: derived
            .and_then(|derived| derived.ecc_uncorrected_lifetime)
            .or_else(|| last_known?.ecc_uncorrected_lifetime),
        faults: fleet
            .ledger
            .faults(&FaultOwner::Card(card.id))
            .iter()
            .map(|record| record.fault.clone())
            .collect(),
    }
}
