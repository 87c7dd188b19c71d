//! What each node can offer a job, and why the rest cannot be had.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::{Obstacles, text::counted};
use gpuinv_proto::v1::{Demand, Obstacle, Partition, Subject};

use super::rival;
use crate::{
    fleet::{
        Fleet,
        record::{Hold, Slot},
        view::NodeView,
    },
    query::{Catalogue, Filter, Row},
};

/// A GPU, or a MIG device in it.
#[derive(Clone, Copy)]
pub(super) struct Unit<'a> {
    pub slot: &'a Slot,
    pub partition: Option<&'a Partition>,
}

impl Unit<'_> {
    pub(super) fn hold(&self) -> Hold {
        let partition = self.partition.and_then(|partition| partition.uuid.clone());
        Hold { node: self.slot.node.clone(), card: self.slot.card, partition }
    }
}

/// Free units of one model in one node.
pub(super) struct Offer<'a> {
    pub node: &'a str,
    /// Their value of the field that the job must stay within.
    pub domain: String,
    pub units: Vec<Unit<'a>>,
    /// Whether nothing of the node is taken, and how much is free. Less is fuller.
    pub roominess: (bool, usize),
}

#[derive(Default)]
pub(super) struct Survey<'a> {
    pub offers: Vec<Offer<'a>>,
    matching: usize,
    /// Each unit counts under its first obstacle.
    blocked: BTreeMap<Obstacle, usize>,
    without_domain: usize,
}

impl<'a> Survey<'a> {
    pub(super) fn of(fleet: &'a Fleet, demand: &'a Demand, now_ms: i64) -> Result<Self, String> {
        let catalogue =
            Catalogue { ledger: &fleet.ledger, subject: Subject::Gpus, ledger_only: false };
        let filter = Filter::parse(&demand.filter, catalogue)?;
        let within = Some(&demand.within)
            .filter(|name| !name.is_empty())
            .map(|name| catalogue.find(name))
            .transpose()?;
        let needs_rows = !filter.is_empty() || within.is_some();
        let mut survey = Self::default();
        for node in fleet.views(now_ms) {
            let node_row = needs_rows.then(|| node.row());
            let (first, mut free, mut untouched) = (survey.offers.len(), 0, true);
            for slot in node.slots() {
                let gpu_row = needs_rows.then(|| node.gpu_row(slot));
                let row = node_row.as_ref().map(|node| Row {
                    ledger: &fleet.ledger,
                    node,
                    gpu: gpu_row.as_ref(),
                });
                let matches = row.is_none_or(|row| filter.matches(row));
                let domain = within.as_ref().zip(row).map(|(field, row)| field.value(row));
                for (unit, obstacle) in units(node, slot, demand.mig_profile.trim()) {
                    (free, untouched) =
                        (free + usize::from(obstacle.is_none()), untouched && obstacle.is_none());
                    survey.matching += usize::from(matches);
                    match (obstacle, &domain) {
                        _ if !matches => {}
                        (Some(obstacle), _) => *survey.blocked.entry(obstacle).or_default() += 1,
                        (None, Some(domain)) if !domain.is_known() => survey.without_domain += 1,
                        (None, domain) => survey.offer(
                            first,
                            unit,
                            domain.as_ref().map(ToString::to_string).unwrap_or_default(),
                        ),
                    }
                }
            }
            survey.offers[first..].iter_mut().for_each(|offer| offer.roominess = (untouched, free));
        }
        Ok(survey)
    }

    /// The node's offers begin at `first`.
    fn offer(&mut self, first: usize, unit: Unit<'a>, domain: String) {
        let alike = |offer: &&mut Offer| {
            offer.domain == domain && offer.units[0].slot.facts.model == unit.slot.facts.model
        };
        match self.offers[first..].iter_mut().find(alike) {
            Some(offer) => offer.units.push(unit),
            None => self.offers.push(Offer {
                node: &unit.slot.node,
                domain,
                units: vec![unit],
                roominess: (true, 0),
            }),
        }
    }

    /// `fitting_nodes` is the most nodes of one domain that have enough.
    pub(super) fn explain(&self, demand: &Demand, fitting_nodes: usize) -> String {
        let kind = match demand.mig_profile.trim() {
            "" => "GPU".to_owned(),
            profile => format!("{} MIG device", gpuinv_model::text::truncate(profile, 100)),
        };
        if self.matching == 0 {
            return format!("nothing fits: no {kind} matches");
        }
        let blocked = self
            .blocked
            .iter()
            .map(|(obstacle, count)| format!("{count} {}", obstacle.name().replace('_', " ")));
        let undefined = (self.without_domain > 0)
            .then(|| format!("{} with no {}", self.without_domain, demand.within));
        let reasons = blocked.chain(undefined).collect::<Vec<_>>().join(", ");
        let most = self.offers.iter().map(|offer| offer.units.len()).max().unwrap_or(0);
        let domains = BTreeSet::from_iter(self.offers.iter().map(|offer| &offer.domain)).len();
        let shortfall = match (fitting_nodes, domains) {
            (0, _) => format!("the best node has {most} of the {} needed", demand.gpus),
            (_, 1) => format!(
                "{fitting_nodes} of the {} needed have {} free",
                counted(demand.nodes as usize, "node"),
                demand.gpus
            ),
            _ => format!(
                "the best {} has {fitting_nodes} of the {} needed",
                demand.within,
                counted(demand.nodes as usize, "node")
            ),
        };
        let parts = [format!("{} match", self.matching), reasons, shortfall];
        format!(
            "nothing fits: {}",
            parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
        )
    }
}

/// The GPU, or its MIG devices of a profile, each with the first thing in its way.
fn units<'a>(
    node: NodeView<'a>,
    slot: &'a Slot,
    profile: &'a str,
) -> impl Iterator<Item = (Unit<'a>, Option<Obstacle>)> {
    let obstacles = node.obstacles(slot);
    let whole =
        profile.is_empty().then(|| (Unit { slot, partition: None }, obstacles.iter().next()));
    let wanted = move |partition: &&Partition| {
        !profile.is_empty()
            && partition.uuid.is_some()
            && partition.profile().eq_ignore_ascii_case(profile)
    };
    let partitions = slot.facts.partitions.iter().filter(wanted).map(move |partition| {
        let unit = Unit { slot, partition: Some(partition) };
        (unit, partition_obstacle(node, unit, obstacles))
    });
    whole.into_iter().chain(partitions)
}

fn partition_obstacle(node: NodeView, unit: Unit, of_gpu: Obstacles) -> Option<Obstacle> {
    let instance = unit.partition.and_then(|partition| partition.gpu_instance);
    of_gpu.iter().find(|obstacle| match obstacle {
        Obstacle::Split => false,
        Obstacle::Leased => rival(node.ledger(), &unit.hold()).is_some(),
        Obstacle::Busy => node.state.busy.iter().any(|place| {
            place.slot == unit.slot.facts.slot
                && (place.gpu_instance.is_none() || place.gpu_instance == instance)
        }),
        _ => true,
    })
}
