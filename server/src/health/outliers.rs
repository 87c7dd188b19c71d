//! GPUs that are unlike the others of their board, or their peers.

use gpuinv_model::Metric;

use super::{
    Context, Peers, Problem,
    peers::{self, Among, Loaded, MIN_SIBLINGS, Population},
};
use crate::state::{derived::counters::Limit, record::Slot, view::NodeView};

/// Some drivers move the limit a little by themselves.
const MAX_POWER_LIMIT_SHARE: f64 = 0.1;
const MAX_EXTRA_HEAT: f32 = 20.0;
/// A cooler GPU comes to no harm, however cool the others are.
const MIN_HOT_TEMP: f32 = 75.0;
const MAX_CLOCK_SHORTFALL: f32 = 0.25;
/// A GPU that draws this share of its limit is slowed by its work, and not by a fault.
const MAX_SPARE_POWER_SHARE: f32 = 0.85;
/// Minimum number of the peers' GPUs that set a norm.
const MIN_PEER_GPUS: usize = 5;

/// How far one of a GPU's values is from the usual one.
pub(crate) struct Deviation {
    pub field: &'static str,
    pub value: f64,
    pub usual: f64,
    pub among: Among,
    /// From 1 up it is a finding.
    pub score: f64,
}

type Measure = for<'a> fn(&Peers<'a>, NodeView<'a>, &'a Slot) -> Option<Deviation>;

/// Every deviation of a GPU, however small.
pub(crate) fn deviations<'a>(
    peers: &Peers<'a>,
    node: NodeView<'a>,
    slot: &'a Slot,
) -> Vec<Deviation> {
    let measures: [Measure; 5] = [power_limit, ecc_mode, corrected_errors, heat, clock];
    measures.into_iter().filter_map(|measure| measure(peers, node, slot)).collect()
}

fn finding<'a>(measure: Measure, context: Context<'a>, slot: &'a Slot) -> Option<Deviation> {
    measure(context.peers, context.node, slot).filter(|deviation| deviation.score >= 1.0)
}

pub(super) fn power_limit_differs<'a>(context: Context<'a>, slot: &'a Slot) -> Option<Problem> {
    let Deviation { value, usual, among, .. } = finding(power_limit, context, slot)?;
    let summary = format!("a GPU's power limit is {value:.0} W");
    Some(Problem::new(slot.changed_ms, summary, format!("{} have {usual:.0} W", among.describe())))
}

pub(super) fn ecc_differs<'a>(context: Context<'a>, slot: &'a Slot) -> Option<Problem> {
    let Deviation { value, among, .. } = finding(ecc_mode, context, slot)?;
    let (own, usual) = if value == 0.0 { ("off", "on") } else { ("on", "off") };
    let evidence = format!("{} have it {usual}", among.describe());
    Some(Problem::new(slot.changed_ms, format!("a GPU has ECC {own}"), evidence))
}

pub(super) fn runs_hot<'a>(context: Context<'a>, slot: &'a Slot) -> Option<Problem> {
    let derived = context.node.derived(slot)?;
    // `thermal_slowdown` says more.
    if derived.averages.temp < Some(MIN_HOT_TEMP) || derived.thermal.since_ms().is_some() {
        return None;
    }
    let others = finding(heat, context, slot)?.among.describe();
    let evidence = format!("it is {MAX_EXTRA_HEAT} °C or more above {others} at like load");
    Some(Problem::new(context.now_ms, "a GPU runs hot", evidence))
}

pub(super) fn runs_slow<'a>(context: Context<'a>, slot: &'a Slot) -> Option<Problem> {
    let others = finding(clock, context, slot)?.among.describe();
    let percent = MAX_CLOCK_SHORTFALL * 100.0;
    let evidence =
        format!("its clock is {percent}% or more below those of {others}, with power to spare");
    Some(Problem::new(context.now_ms, "a GPU runs slowly", evidence))
}

fn power_limit<'a>(peers: &Peers<'a>, node: NodeView<'a>, slot: &'a Slot) -> Option<Deviation> {
    let (usual, among) =
        peers.usual_if_outlier(node, slot, peers::power_limit, |votes| &votes.power_limits)?;
    let [value, usual] = [peers::power_limit(slot)?, usual].map(|mw| f64::from(mw) / 1000.0);
    let score = (value - usual).abs() / (usual.max(1.0) * MAX_POWER_LIMIT_SHARE);
    Some(Deviation { field: "power_limit", value, usual, among, score })
}

fn ecc_mode<'a>(peers: &Peers<'a>, node: NodeView<'a>, slot: &'a Slot) -> Option<Deviation> {
    let (usual, among) =
        peers.usual_if_outlier(node, slot, peers::ecc_mode, |votes| &votes.ecc_modes)?;
    Some(Deviation { field: "ecc", value: (!usual).into(), usual: usual.into(), among, score: 1.0 })
}

fn corrected_errors<'a>(_: &Peers<'a>, node: NodeView<'a>, slot: &'a Slot) -> Option<Deviation> {
    let (limit, now_ms) = (Limit::find(Metric::EccCorrected)?, node.last_seen_ms()?);
    let rise = |slot| Some(node.derived(slot)?.counters.recent_rise(limit, now_ms));
    let value = rise(slot).filter(|&rise| rise > 0)? as f64;
    let mut others: Vec<_> = peers::siblings(node, slot).filter_map(rise).collect();
    others.sort();
    let usual = others.get(others.len() / 2).copied().unwrap_or(0) as f64;
    let (field, score) = (Metric::EccCorrected.name(), value / limit.rise as f64);
    Some(Deviation { field, value, usual, among: Among::Board, score })
}

fn heat<'a>(peers: &Peers<'a>, node: NodeView<'a>, slot: &'a Slot) -> Option<Deviation> {
    let gpu = Loaded::new(node, slot)?;
    let temp = gpu.averages.temp?;
    let usual =
        usual_values(peers, node, slot, |others, min_count| others.usual_temp(&gpu, min_count));
    let (usual, among) = usual.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let mut score = (temp - usual) / MAX_EXTRA_HEAT;
    if temp < MIN_HOT_TEMP {
        score = score.min(temp / MIN_HOT_TEMP);
    }
    Some(Deviation {
        field: Metric::Temp.name(),
        value: temp.into(),
        usual: usual.into(),
        among,
        score: score.into(),
    })
}

fn clock<'a>(peers: &Peers<'a>, node: NodeView<'a>, slot: &'a Slot) -> Option<Deviation> {
    let (gpu, derived) = (Loaded::new(node, slot)?, node.derived(slot)?);
    let (clock, limit) = (gpu.working_clock()?, peers::power_limit(slot)? as f32 / 1000.0);
    // Other rules report heat and hardware that hold the clocks down.
    if gpu.averages.power? >= limit * MAX_SPARE_POWER_SHARE
        || derived.thermal.is_on()
        || derived.slowdown.is_on()
    {
        return None;
    }
    let usual = usual_values(peers, node, slot, Population::usual_clock);
    let (usual, among) = usual.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let score = (1.0 - clock / usual.max(1.0)) / MAX_CLOCK_SHORTFALL;
    Some(Deviation {
        field: Metric::SmClock.name(),
        value: clock.into(),
        usual: usual.into(),
        among,
        score: score.into(),
    })
}

/// The usual value on the GPU's board, and among its peers.
fn usual_values<'a>(
    peers: &Peers<'a>,
    node: NodeView<'a>,
    slot: &'a Slot,
    usual: impl Fn(&Population, usize) -> Option<f32>,
) -> impl Iterator<Item = (f32, Among)> {
    let mut board = Population::default();
    board.extend(peers::siblings(node, slot).filter_map(|other| Loaded::new(node, other)));
    let of_board = usual(&board, MIN_SIBLINGS).zip(Some(Among::Board));
    let of_peers = peers.loads(node, slot).and_then(|others| usual(others, MIN_PEER_GPUS));
    of_board.into_iter().chain(of_peers.zip(Some(Among::Peers)))
}
