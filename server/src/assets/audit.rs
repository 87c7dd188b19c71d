//! Compares a list with where the cards and nodes are.

use std::collections::HashSet;

use gpuinv_model::{
    PciAddress,
    assets::{Place, place},
    names::{NodeNames, label},
};
use gpuinv_proto::v1::{
    AssetList, AssetRow, AuditProblem, AuditResponse, Discrepancy, GpuState, Selection, Subject,
};

use super::matching::{Asset, match_rows};
use crate::{
    error::RequestError,
    query::Selected,
    state::{Fleet, Ledger, NodeState, record::Slot},
};

/// `selection` is what the list should hold.
pub(crate) fn audit(
    fleet: &Fleet,
    list: &AssetList,
    selection: &Selection,
    now_ms: i64,
) -> Result<AuditResponse, RequestError> {
    let ledger = &fleet.ledger;
    let matches = match_rows(ledger, list)?;
    let listed: HashSet<_> = matches.iter().flatten().copied().collect();
    let is_card = |asset: &Asset| matches!(asset, Asset::Card(_));
    let lists_nodes = list.lists_nodes || !listed.is_empty() && !listed.iter().any(is_card);
    let places = list.columns.iter().map(|column| place(column)).collect();
    let auditor = Auditor { ledger, list, places, names: ledger.node_names() };

    let mut result = AuditResponse::default();
    for (row, assets) in list.rows.iter().zip(&matches) {
        let found: Vec<_> = assets.iter().filter_map(|&asset| locate(ledger, asset)).collect();
        result.stale_count += u32::from(found.iter().any(|it| it.node.stale));
        let discrepancy = match found.is_empty() {
            true => Some(not_found(ledger, row, assets.first().copied(), lists_nodes)),
            false => auditor.compare(row, &found),
        };
        result
            .discrepancies
            .extend(discrepancy.map(|it| Discrepancy { row: Some(row.number), ..it }));
    }
    let subject = if lists_nodes { Subject::Nodes } else { Subject::Gpus };
    let selected = Selected::resolve(fleet, selection, subject, now_ms)?.require_match()?;
    let expected = match lists_nodes {
        true => selected.nodes(fleet, now_ms).map(|(node, _)| Asset::Node(node.name)).collect(),
        false => {
            let cards = selected.gpus(fleet, now_ms).map(|(_, slot)| slot.card);
            cards.filter(|&card| !ledger.is_retired(card)).map(Asset::Card).collect()
        }
    };
    result.discrepancies.extend(not_listed(ledger, &listed, expected));
    Ok(result)
}

/// Where a card or node is now.
struct Location<'a> {
    name: &'a str,
    node: &'a NodeState,
    slot: Option<&'a Slot>,
}

impl Location<'_> {
    fn discrepancy(&self, problem: AuditProblem, detail: String) -> Discrepancy {
        let gpu = self.slot.map(|slot| &slot.facts);
        Discrepancy {
            problem: problem.into(),
            serial: gpu.map_or(&self.node.facts.chassis_serial, |gpu| &gpu.serial).clone(),
            uuid: gpu.and_then(|gpu| gpu.uuid.clone()),
            node: Some(self.name.to_owned()),
            pci: gpu.and_then(|gpu| gpu.pci.clone()),
            row: None,
            detail,
        }
    }
}

fn locate<'a>(ledger: &'a Ledger, asset: Asset<'a>) -> Option<Location<'a>> {
    let (name, slot) = match asset {
        Asset::Node(name) => (name, None),
        Asset::Card(id) => {
            let mut slots = ledger.slots_of(id).into_iter();
            let slot = slots.find(|slot| slot.facts.state() != GpuState::Missing)?;
            (slot.node.as_str(), Some(&**slot))
        }
    };
    Some(Location { name, node: ledger.node(name).filter(|node| node.joined)?, slot })
}

fn not_found(ledger: &Ledger, row: &AssetRow, asset: Option<Asset>, is_node: bool) -> Discrepancy {
    let mut it = Discrepancy {
        problem: AuditProblem::NotFound.into(),
        detail: "has never been seen".to_owned(),
        ..Discrepancy::default()
    };
    match asset {
        Some(Asset::Node(name)) => it.node = Some(name.to_owned()),
        Some(Asset::Card(id)) => {
            let Some(card) = ledger.card(id) else { return it };
            it.serial.clone_from(&card.serial);
            it.uuid.clone_from(&card.uuid);
            it.node = card.stays.last().map(|stay| ledger.present_name(&stay.node).to_owned());
            it.detail = if card.retired { "is retired" } else { "has left this node" }.to_owned();
        }
        None if is_node => it.node = Some(row.key.clone()),
        None => it.serial = Some(row.key.clone()),
    }
    it
}

fn not_listed<'a>(
    ledger: &'a Ledger,
    listed: &HashSet<Asset>,
    mut assets: Vec<Asset<'a>>,
) -> Vec<Discrepancy> {
    // A card that has just moved is in two slots.
    let mut seen = HashSet::new();
    assets.retain(|asset| !listed.contains(asset) && seen.insert(*asset));
    let describe = |found: Location| {
        let model = found.slot.map_or(&found.node.facts.product, |slot| &slot.facts.model);
        found.discrepancy(AuditProblem::NotListed, model.clone().unwrap_or_default())
    };
    assets.into_iter().filter_map(|asset| locate(ledger, asset)).map(describe).collect()
}

struct Auditor<'a> {
    ledger: &'a Ledger,
    list: &'a AssetList,
    /// What each column says.
    places: Vec<Option<Place>>,
    names: NodeNames<'a>,
}

impl Auditor<'_> {
    /// A row for a board or a chassis is right if any of its GPUs or nodes is where it says.
    fn compare(&self, row: &AssetRow, found: &[Location]) -> Option<Discrepancy> {
        let each = found.iter().map(|location| (location, self.differences(row, location)));
        let (location, differences) = each.min_by_key(|(_, differences)| differences.len())?;
        (!differences.is_empty())
            .then(|| location.discrepancy(AuditProblem::Differs, differences.join("; ")))
    }

    fn differences(&self, row: &AssetRow, location: &Location) -> Vec<String> {
        let cells = self.list.columns.iter().zip(&self.places).zip(&row.values);
        let difference = |((column, place), listed): ((&String, &Option<Place>), &String)| {
            let place = place.filter(|_| !listed.is_empty())?;
            let actual = self.contradiction(place, column, listed, location)?;
            Some(format!("{column} is {actual}, not {listed}"))
        };
        cells.filter_map(difference).collect()
    }

    /// The true value, if it is known and is not the listed one.
    fn contradiction<'b>(
        &self,
        place: Place,
        column: &str,
        listed: &str,
        location: &Location<'b>,
    ) -> Option<&'b str> {
        let unlike = |actual: &&str| actual.to_lowercase() != listed.to_lowercase();
        match place {
            Place::Node => {
                let meant = self.names.candidates(self.ledger.present_name(listed));
                Some(location.name).filter(|name| !meant.contains(name))
            }
            // A slot's number on the board cannot be checked.
            Place::Pci => {
                let listed = listed.parse::<PciAddress>().ok()?.to_string();
                location.slot?.facts.pci.as_deref().filter(|pci| *pci != listed)
            }
            Place::Chassis => location.node.facts.chassis_serial.as_deref().filter(unlike),
            Place::NodeLabel => label(&location.node.labels, column).map(|it| &**it).filter(unlike),
        }
    }
}
