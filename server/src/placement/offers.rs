//! What each node can offer a job, and why its other GPUs are not available.

use std::{cmp::Reverse, collections::BTreeMap};

use gpuinv_model::{
    Obstacles, Value,
    text::{counted, truncate},
};
use gpuinv_proto::v1::{Demand, Health, Obstacle, Partition};
use xxhash_rust::xxh3::xxh3_64;

use super::{rival, start_time::StartTime};
use crate::{
    error::RequestError,
    query::{Catalogue, Field, Filter, Row},
    state::{
        Availability, Fleet, Make,
        record::{Hold, Slot},
        view::NodeView,
    },
};

/// A GPU with no more memory of its own than this is built in, or there to drive a display.
const MAX_DISPLAY_GPU_BYTES: u64 = 2 << 30;

/// A GPU, or a MIG device in it.
#[derive(Clone, Copy)]
pub(super) struct Unit<'a> {
    pub slot: &'a Slot,
    pub partition: Option<&'a Partition>,
    pub has_warning: bool,
    pub make: Make,
    /// The hash of its value of the demand's `within` field.
    pub domain: u64,
}

impl<'a> Unit<'a> {
    /// Its card, and its UUID if it is a MIG device.
    pub(super) fn key(&self) -> (u64, Option<&'a str>) {
        (self.slot.card, self.partition.and_then(|partition| partition.uuid.as_deref()))
    }

    pub(super) fn hold(&self) -> Hold {
        let partition = self.partition.and_then(|partition| partition.uuid.clone());
        Hold { node: self.slot.node.clone(), card: self.slot.card, partition }
    }
}

/// A GPU, judged against the job's demand.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    slot: &'a Slot,
    availability: Availability,
    matches: bool,
    /// The hash of the GPU's value of the demand's `within` field, if that value is known.
    domain: Option<u64>,
}

impl Candidate<'_> {
    fn is_small(&self) -> bool {
        self.availability.memory_bytes <= Some(MAX_DISPLAY_GPU_BYTES)
    }
}

/// What one node has free for the job.
pub(super) struct Offer<'a> {
    /// The free units that match.
    pub units: Vec<Unit<'a>>,
    /// All the node's units are free.
    pub untouched: bool,
    /// How many units are free, including those that do not match.
    pub free: usize,
}

/// The nodes' offers for one demand, and counts of why other matching units were left out.
#[derive(Default)]
pub(super) struct Supply<'a> {
    pub offers: Vec<Offer<'a>>,
    start: StartTime<'a>,
    /// The field that the job must stay within.
    within: Option<String>,
    matching: usize,
    /// How many units each obstacle blocks. A unit counts only under its first obstacle.
    blocked: BTreeMap<Obstacle, usize>,
    reserved: usize,
    without_domain: usize,
    for_display: usize,
}

impl<'a> Supply<'a> {
    /// Collects the offers of the nodes that have at least `min_available` GPUs available.
    pub(super) fn collect(
        fleet: &'a Fleet,
        demand: &'a Demand,
        start: StartTime<'a>,
        min_available: usize,
        now_ms: i64,
    ) -> Result<Self, RequestError> {
        let ledger = &fleet.ledger;
        let catalogue = Catalogue::of_gpus(ledger);
        let filter = Filter::parse(&demand.filter, catalogue).map_err(RequestError::Invalid)?;
        let within = Some(demand.within.trim()).filter(|name| !name.is_empty());
        let within =
            within.map(|name| catalogue.find(name)).transpose().map_err(RequestError::Invalid)?;
        let needs_rows = !filter.is_empty() || within.is_some();
        let mut supply = Self {
            start,
            within: within.as_ref().map(|field| field.column.name.clone()),
            ..Self::default()
        };
        let named = ledger.node(&demand.node).map(|state| (demand.node.as_str(), &**state));
        let all = demand.node.is_empty().then(|| ledger.nodes()).into_iter().flatten();
        let mut candidates = Vec::new();
        for (name, state) in all.chain(named) {
            // Making a node's rows costs far more than these two tests.
            let name_only = |field: &Field| field.is_node_name().then(|| Value::from(name));
            if state.max_available < min_available || !filter.may_match(&name_only) {
                continue;
            }
            let node = fleet.view_of(name, state, now_ms);
            let node_row = needs_rows.then(|| node.row());
            let judge = |(slot, &availability)| {
                let Some(node_row) = &node_row else {
                    return Candidate { slot, availability, matches: true, domain: Some(0) };
                };
                let row = Row { gpu: Some(&node.gpu_row(slot)), ..Row::new(ledger, node_row) };
                let domain = match within.as_ref().map(|field| field.value(row)) {
                    Some(value) => value
                        .is_known()
                        .then(|| xxh3_64(value.to_string().to_lowercase().as_bytes())),
                    None => Some(0),
                };
                let matches = start.matches(&filter, row, node.obstacles_of(availability));
                Candidate { slot, availability, matches, domain }
            };
            if min_available == 0 || ledger.gpus_available(state) >= min_available {
                candidates.extend(node.slots().zip(&state.availabilities).map(judge));
                supply.add(node, &candidates, demand.mig_profile.trim());
                candidates.clear();
            }
        }
        Ok(supply)
    }

    fn add(&mut self, node: NodeView<'a>, candidates: &[Candidate<'a>], profile: &'a str) {
        // If a workstation's compute GPU is taken, a job must wait for it, and not get the display GPU.
        let has_large = candidates.iter().any(|gpu| gpu.matches && !gpu.is_small());
        let mut offer =
            Offer { units: Vec::with_capacity(candidates.len()), untouched: true, free: 0 };
        for &gpu in candidates {
            let Candidate { matches, domain, .. } = gpu;
            let skipped = has_large && gpu.is_small();
            for (unit, obstacle) in units(node, gpu, profile, self.start) {
                offer.free += usize::from(obstacle.is_none() && !skipped);
                offer.untouched &= obstacle.is_none() || skipped;
                self.matching += usize::from(matches);
                match (obstacle, domain) {
                    _ if !matches => {}
                    _ if skipped => self.for_display += 1,
                    (Some(obstacle), _) => *self.blocked.entry(obstacle).or_default() += 1,
                    (None, None) => self.without_domain += 1,
                    _ if matches!(self.start, StartTime::Now(kept) if kept.covers(unit.key())) => {
                        self.reserved += 1
                    }
                    (None, Some(domain)) => offer.units.push(Unit { domain, ..unit }),
                }
            }
        }
        if !offer.units.is_empty() {
            self.offers.push(offer);
        }
    }

    /// Says why the demand does not fit. `max_units` is the most that one node could give the job, and
    /// `max_nodes` is the most nodes with enough units that could serve together.
    pub(super) fn explain(&self, demand: &Demand, max_units: usize, max_nodes: usize) -> String {
        let verdict = match self.start {
            StartTime::AfterRepairs => "this can never fit",
            _ => "nothing fits",
        };
        let matching = match (self.matching, demand.mig_profile.trim()) {
            (0, "") => return format!("{verdict}: no GPU matches"),
            (0, profile) => {
                return format!("{verdict}: no {} MIG device matches", truncate(profile, 100));
            }
            (1, _) => "1 matches".to_owned(),
            (many, _) => format!("{many} match"),
        };
        let blocked = self.blocked.iter().map(|(obstacle, &count)| (count, describe(*obstacle)));
        let mut reasons: Vec<_> = blocked.collect();
        reasons.push((self.reserved, "reserved for earlier requests".to_owned()));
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
        let shortfall = match (max_nodes, &self.within) {
            (0, _) => format!("the best node has {max_units} of the {gpus} needed"),
            (_, Some(field)) => format!("the best {field} has {max_nodes} of the {nodes} needed"),
            (_, None) => format!("there is room for {gpus} on {max_nodes} of the {nodes} needed"),
        };
        let divided = match &self.within {
            _ if with_enough == max_nodes => String::new(),
            Some(field) if max_nodes == 0 => format!(", of one vendor and {field}"),
            Some(_) => String::new(),
            None => ", of one vendor".to_owned(),
        };
        let mut parts = vec![matching, reasons.join(", "), shortfall + &divided];
        parts.retain(|part| !part.is_empty());
        format!("{verdict}: {}", parts.join("; "))
    }
}

fn describe(obstacle: Obstacle) -> String {
    match obstacle {
        Obstacle::Fabric => "waiting for the fabric".to_owned(),
        other => other.name().replace('_', " "),
    }
}

/// The GPU, or its MIG devices of a profile, each with its first obstacle.
fn units<'a>(
    node: NodeView<'a>,
    Candidate { slot, availability, .. }: Candidate<'a>,
    profile: &'a str,
    start: StartTime,
) -> impl Iterator<Item = (Unit<'a>, Option<Obstacle>)> + use<'a> {
    let obstacles = node.obstacles_of(availability).iter();
    let obstacles: Obstacles = obstacles.filter(|&it| start.is_blocked_by(it)).collect();
    let has_warning = availability.health == Health::Warning;
    let gpu = Unit { slot, partition: None, has_warning, make: availability.make, domain: 0 };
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

/// Whether a GPU or a MIG device that was chosen a moment ago is still available.
pub(crate) fn is_free(fleet: &Fleet, hold: &Hold, now_ms: i64) -> bool {
    let Some(node) = fleet.view(&hold.node, now_ms) else { return false };
    let Some(slot) = node.state.slot_of(hold.card) else { return false };
    let availability = node.state.availability(slot);
    let obstacles = node.obstacles_of(availability);
    if hold.partition.is_none() {
        return obstacles.is_empty();
    }
    let partition = slot.facts.partitions.iter().find(|device| device.uuid == hold.partition);
    let unit = Unit { slot, partition, has_warning: false, make: availability.make, domain: 0 };
    partition.is_some() && partition_obstacle(node, unit, obstacles).is_none()
}

fn partition_obstacle(node: NodeView, unit: Unit, of_gpu: Obstacles) -> Option<Obstacle> {
    let instance = unit.partition.and_then(|partition| partition.gpu_instance);
    of_gpu.iter().find(|obstacle| match obstacle {
        Obstacle::Split => false,
        Obstacle::Leased => rival(node.ledger(), &unit.hold()).is_some(),
        Obstacle::Busy => node.state.busy.iter().any(|busy| {
            busy.slot == unit.slot.facts.slot
                && (busy.gpu_instance.is_none() || busy.gpu_instance == instance)
        }),
        _ => true,
    })
}
