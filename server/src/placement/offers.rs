//! What each node can offer a job, and why the rest cannot be had.

use std::{cmp::Reverse, collections::BTreeMap};

use gpuinv_model::{
    Obstacles,
    text::{counted, truncate},
};
use gpuinv_proto::v1::{Demand, Health, Obstacle, Partition};
use xxhash_rust::xxh3::xxh3_64;

use super::rival;
use crate::{
    fleet::{
        Fleet, Make, Standing,
        record::{Hold, Slot},
        view::NodeView,
    },
    query::{Catalogue, Filter, Row},
};

/// A GPU with no more memory of its own than this is built in, or there to drive a display.
const DISPLAY_BYTES: u64 = 2 << 30;

/// A GPU, or a MIG device in it.
#[derive(Clone, Copy)]
pub(super) struct Unit<'a> {
    pub slot: &'a Slot,
    pub partition: Option<&'a Partition>,
    pub has_warning: bool,
    pub make: Make,
}

impl Unit<'_> {
    pub(super) fn hold(&self) -> Hold {
        let partition = self.partition.and_then(|partition| partition.uuid.clone());
        Hold { node: self.slot.node.clone(), card: self.slot.card, partition }
    }
}

/// A GPU, with what the job's demand makes of it.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    slot: &'a Slot,
    standing: Standing,
    matches: bool,
    /// The hash of its value of the field that the job must stay within, if that is known.
    domain: Option<u64>,
}

impl Candidate<'_> {
    fn is_small(&self) -> bool {
        self.standing.memory_bytes <= Some(DISPLAY_BYTES)
    }
}

/// What one node has free for the job.
pub(super) struct Offer<'a> {
    /// Each with its domain.
    pub units: Vec<(u64, Unit<'a>)>,
    /// Nothing of the node is taken.
    pub untouched: bool,
    /// Also what does not match.
    pub free: usize,
}

#[derive(Default)]
pub(super) struct Survey<'a> {
    pub offers: Vec<Offer<'a>>,
    /// The field that the job must stay within.
    within: Option<String>,
    matching: usize,
    /// Each unit counts under its first obstacle.
    blocked: BTreeMap<Obstacle, usize>,
    without_domain: usize,
    for_display: usize,
}

impl<'a> Survey<'a> {
    /// Of the nodes that have at least `fewest` GPUs available.
    pub(super) fn of(
        fleet: &'a Fleet,
        demand: &'a Demand,
        fewest: usize,
        now_ms: i64,
    ) -> Result<Self, String> {
        let ledger = &fleet.ledger;
        let catalogue = Catalogue::of_gpus(ledger);
        let filter = Filter::parse(&demand.filter, catalogue)?;
        let within = Some(demand.within.trim()).filter(|name| !name.is_empty());
        let within = within.map(|name| catalogue.find(name)).transpose()?;
        let needs_rows = !filter.is_empty() || within.is_some();
        let mut survey = Self {
            within: within.as_ref().map(|field| field.column.name.clone()),
            ..Self::default()
        };
        for (name, state) in
            ledger.nodes().filter(|(_, node)| ledger.gpus_available(node) >= fewest)
        {
            let node = fleet.view_of(name, state, now_ms);
            let node_row = needs_rows.then(|| node.row());
            let judge = |slot| {
                let standing = state.standing(slot);
                let Some(node_row) = &node_row else {
                    return Candidate { slot, standing, matches: true, domain: Some(0) };
                };
                let row = Row { ledger, node: node_row, gpu: Some(&node.gpu_row(slot)) };
                let domain = match within.as_ref().map(|field| field.value(row)) {
                    Some(value) => value
                        .is_known()
                        .then(|| xxh3_64(value.to_string().to_lowercase().as_bytes())),
                    None => Some(0),
                };
                Candidate { slot, standing, matches: filter.matches(row), domain }
            };
            survey.add(node, node.slots().map(judge).collect(), demand.mig_profile.trim());
        }
        Ok(survey)
    }

    fn add(&mut self, node: NodeView<'a>, candidates: Vec<Candidate<'a>>, profile: &'a str) {
        // A job that finds a workstation's real GPU taken must wait for it, and not get the other.
        let has_large = candidates.iter().any(|gpu| gpu.matches && !gpu.is_small());
        let mut offer = Offer { units: Vec::new(), untouched: true, free: 0 };
        for gpu @ Candidate { matches, domain, .. } in candidates {
            let passed_over = has_large && gpu.is_small();
            for (unit, obstacle) in units(node, gpu, profile) {
                offer.free += usize::from(obstacle.is_none() && !passed_over);
                offer.untouched &= obstacle.is_none() || passed_over;
                self.matching += usize::from(matches);
                match (obstacle, domain) {
                    _ if !matches => {}
                    _ if passed_over => self.for_display += 1,
                    (Some(obstacle), _) => *self.blocked.entry(obstacle).or_default() += 1,
                    (None, None) => self.without_domain += 1,
                    (None, Some(domain)) => offer.units.push((domain, unit)),
                }
            }
        }
        self.offers.extend(Some(offer).filter(|offer| !offer.units.is_empty()));
    }

    /// The most units that one node could give the job, and the most nodes with enough that could serve together.
    pub(super) fn explain(&self, demand: &Demand, most_units: usize, most_nodes: usize) -> String {
        let matching = match (self.matching, demand.mig_profile.trim()) {
            (0, "") => return "nothing fits: no GPU matches".to_owned(),
            (0, profile) => {
                return format!("nothing fits: no {} MIG device matches", truncate(profile, 100));
            }
            (1, _) => "1 matches".to_owned(),
            (many, _) => format!("{many} match"),
        };
        let blocked = self
            .blocked
            .iter()
            .map(|(obstacle, &count)| (count, obstacle.name().replace('_', " ")));
        let mut reasons: Vec<_> = blocked.collect();
        reasons.push((self.for_display, "only for a display".to_owned()));
        reasons.extend(
            self.within.iter().map(|field| (self.without_domain, format!("with no {field}"))),
        );
        reasons.retain(|(count, _)| *count > 0);
        reasons.sort_by_key(|(count, _)| Reverse(*count));
        let reasons: Vec<_> = reasons.iter().map(|(count, why)| format!("{count} {why}")).collect();

        let (gpus, nodes) = (demand.gpus_per_node, counted(demand.node_count as usize, "node"));
        let with_enough =
            self.offers.iter().filter(|offer| offer.units.len() >= gpus as usize).count();
        let shortfall = match (most_nodes, &self.within) {
            (0, _) => format!("the best node has {most_units} of the {gpus} needed"),
            (_, Some(field)) => format!("the best {field} has {most_nodes} of the {nodes} needed"),
            (_, None) => format!("there is room for {gpus} on {most_nodes} of the {nodes} needed"),
        };
        let divided = match &self.within {
            _ if with_enough == most_nodes => String::new(),
            Some(field) if most_nodes == 0 => format!(", of one vendor and {field}"),
            Some(_) => String::new(),
            None => ", of one vendor".to_owned(),
        };
        let mut parts = vec![matching, reasons.join(", "), shortfall + &divided];
        parts.retain(|part| !part.is_empty());
        format!("nothing fits: {}", parts.join("; "))
    }
}

/// The GPU, or its MIG devices of a profile, each with the first thing in its way.
fn units<'a>(
    node: NodeView<'a>,
    Candidate { slot, standing, .. }: Candidate<'a>,
    profile: &'a str,
) -> impl Iterator<Item = (Unit<'a>, Option<Obstacle>)> {
    let obstacles = node.obstacles_of(standing);
    let has_warning = standing.health == Health::Warning;
    let gpu = Unit { slot, partition: None, has_warning, make: standing.make };
    let whole = profile.is_empty().then(|| (gpu, obstacles.iter().next()));
    let wanted = move |partition: &&Partition| {
        partition.uuid.is_some() && partition.profile().eq_ignore_ascii_case(profile)
    };
    let partitions = if profile.is_empty() { &[][..] } else { &slot.facts.partitions };
    let partitions = partitions.iter().filter(wanted).map(move |partition| {
        let unit = Unit { partition: Some(partition), ..gpu };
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
