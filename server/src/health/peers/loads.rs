//! How hot and how fast GPUs run at a given load.

use std::cell::OnceCell;

use gpuinv_proto::v1::GpuState;

use crate::state::{derived::Averages, record::Slot, view::NodeView};

/// Loads are compared in steps of 5% of the full power.
const STEPS: usize = 20;
/// Loads that are this many steps apart are alike.
const LIKE_STEPS: usize = 2;
const FULLY_USED_UTIL: f32 = 90.0;

/// A working GPU's moving averages, and its load.
#[derive(Clone, Copy)]
pub(in crate::health) struct Loaded {
    pub averages: Averages,
    /// From 0 to `STEPS`.
    step: usize,
}

impl Loaded {
    pub(in crate::health) fn new(node: NodeView, slot: &Slot) -> Option<Self> {
        if node.stale || node.state.facts.paused || slot.facts.state() != GpuState::Ok {
            return None;
        }
        let averages = *node.derived(slot)?.settled_averages()?;
        let limits = slot.facts.power_limits.unwrap_or_default();
        let full_power = limits.default_mw.or(limits.enforced_mw).map(|mw| mw as f32 / 1000.0);
        let by_power = averages.power.zip(full_power).map(|(power, full)| power / full);
        let load = by_power.or(averages.util.map(|util| util / 100.0))?;
        Some(Self { averages, step: ((load * STEPS as f32).round() as usize).min(STEPS) })
    }

    /// Its clock, if it is fully used.
    pub(in crate::health) fn working_clock(&self) -> Option<f32> {
        self.averages.sm_clock.filter(|_| self.averages.util >= Some(FULLY_USED_UTIL))
    }
}

/// The GPUs that one is compared with. It must be complete before it is asked, since answers are cached.
#[derive(Default)]
pub(in crate::health) struct Population {
    gpus: Vec<Loaded>,
    temps: [OnceCell<Option<f32>>; STEPS + 1],
    clock: OnceCell<Option<f32>>,
}

impl Extend<Loaded> for Population {
    fn extend<I: IntoIterator<Item = Loaded>>(&mut self, gpus: I) {
        self.gpus.extend(gpus);
    }
}

impl Population {
    /// The upper quartile at a GPU's load, since half of a board may be behind the other half in the
    /// airflow. If too few have that load, those with more count too.
    pub(in crate::health) fn usual_temp(&self, gpu: &Loaded, min_count: usize) -> Option<f32> {
        let up_to = |max_step: usize| {
            let steps = gpu.step.saturating_sub(LIKE_STEPS)..=max_step;
            let alike = self.gpus.iter().filter(|other| steps.contains(&other.step));
            upper_quartile(alike.filter_map(|other| other.averages.temp).collect(), min_count)
        };
        *self.temps[gpu.step].get_or_init(|| up_to(gpu.step + LIKE_STEPS).or_else(|| up_to(STEPS)))
    }

    /// The lower quartile among those that are fully used.
    pub(in crate::health) fn usual_clock(&self, min_count: usize) -> Option<f32> {
        *self.clock.get_or_init(|| {
            let negated = self.gpus.iter().filter_map(|gpu| Some(-gpu.working_clock()?));
            Some(-upper_quartile(negated.collect(), min_count)?)
        })
    }
}

fn upper_quartile(mut values: Vec<f32>, min_count: usize) -> Option<f32> {
    let last = values.len().checked_sub(1).filter(|_| values.len() >= min_count)?;
    Some(*values.select_nth_unstable_by((last * 3).div_ceil(4), f32::total_cmp).1)
}
