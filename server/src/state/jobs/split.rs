//! Splits what a tick has counted for a card among the jobs that held the card.
//!
//! - A partition is its fraction of the card.
//! - Jobs on one device get equal parts of it.
//! - A lease counts only while no Slurm job or pod holds the device, since it was taken for them.
//! - If that makes more than the whole card, all parts shrink alike.

use std::ops::Range;

use gpuinv_model::{Metric, Readings, time::HOUR};
use gpuinv_proto::v1::{Holder, JobKind, Process};

use super::{CardShare, Job, JobGpu, Share, identity, identity_of_process};
use crate::{
    series::{MAX_TICK_GAP, Usage},
    state::{
        derived::{Counted, is_idle},
        stored::HourShare,
    },
};

/// Splits one tick of a node.
pub(crate) struct Splitter<'a> {
    /// Sorted by card.
    holds: Vec<Hold<'a>>,
}

struct Hold<'a> {
    holder: &'a Holder,
    period: Range<i64>,
    gpu: &'a mut JobGpu,
}

/// A time in which a card's holders stay the same.
struct Piece {
    period: Range<i64>,
    /// One holder's part of the card.
    weight: f64,
}

impl<'a> Splitter<'a> {
    pub(crate) fn new(jobs: &'a mut [Job]) -> Self {
        let mut holds = Vec::with_capacity(jobs.iter().map(|job| job.gpus.len()).sum());
        for Job { holder, start_ms, end_ms, gpus, .. } in jobs {
            let holder: &Holder = holder;
            let hold =
                |gpu: &'a mut JobGpu| Hold { holder, period: gpu.period(*start_ms, *end_ms), gpu };
            holds.extend(gpus.iter_mut().map(hold));
        }
        holds.sort_by_key(|hold| hold.gpu.card);
        Self { holds }
    }

    pub(crate) fn split<'p>(
        &mut self,
        card: u64,
        counted: &Counted,
        of_card: &Readings,
        read_instance: impl Fn(u32) -> Readings,
        processes: impl Iterator<Item = &'p Process> + Clone,
    ) {
        let first = self.holds.partition_point(|hold| hold.gpu.card < card);
        let last = self.holds.partition_point(|hold| hold.gpu.card <= card);
        let holds = &mut self.holds[first..last];
        if holds.is_empty() {
            return;
        }
        let Counted { period, usage, .. } = counted;
        let length_ms = period.end - period.start;
        for_each_part(holds, period, |hold, piece, part, is_alone| {
            let of_instance = hold.gpu.gpu_instance.map(&read_instance);
            let readings = of_instance.as_ref().unwrap_or(of_card);
            let mut whole = Share::from_usage(&Usage::default(), length_ms);
            if let Some(usage) = usage {
                let own =
                    Usage::from_tick(readings[Metric::Util], readings[Metric::SmActive], length_ms);
                let Usage { metered_ms, energy_mj, .. } = *usage;
                whole = Share::from_usage(&Usage { metered_ms, energy_mj, ..own }, length_ms);
                // A MIG device may have no measure of work, but does none without a process.
                let is_idle =
                    is_idle(readings).unwrap_or(readings[Metric::ProcessCount] == Some(0));
                whole.idle_ms = if is_idle { length_ms } else { 0 };
            }
            let share = whole.scaled(part);
            hold.gpu.estimated_mj = hold.gpu.estimated_mj.saturating_add(share.energy_mj);
            let weight = piece.weight as f32;
            let follows_change = std::mem::replace(&mut hold.gpu.last_weight, weight) != weight;
            hold.add(period, &piece.period, share, follows_change);
            if piece.period.end == period.end {
                hold.note_readings(readings, is_alone, processes.clone());
            }
        });
        if let Some(correction) = &counted.correction {
            let (period, whole) = (&correction.period, Share::from_usage(&correction.usage, 0));
            // Spread evenly, a correction could take more from an idle time than that had.
            if correction.usage.metered_ms == 0 && correction.estimated_mj > 0 {
                for hold in holds.iter_mut().filter(|hold| hold.gpu.estimated_mj > 0) {
                    let part = hold.gpu.estimated_mj as f64 / correction.estimated_mj as f64;
                    let end_ms = period.end.min(hold.period.end).max(period.start);
                    let start_ms = period.start.max(hold.period.start).min(end_ms);
                    hold.add(period, &(start_ms..end_ms), whole.scaled(part.min(1.0)), false);
                }
            } else {
                for_each_part(holds, period, |hold, piece, part, _| {
                    hold.add(period, &piece.period, whole.scaled(part), false);
                });
            }
        }
        if counted.has_counter {
            holds.iter_mut().for_each(|hold| hold.gpu.estimated_mj = 0);
        }
    }
}

/// Cuts a period wherever a hold begins or ends. Calls `visit` for each hold of each piece, with its
/// part of the whole period, and whether it had its device to itself.
fn for_each_part(
    holds: &mut [Hold],
    period: &Range<i64>,
    mut visit: impl FnMut(&mut Hold, &Piece, f64, bool),
) {
    let mut start_ms = period.start;
    while start_ms < period.end {
        let cuts = holds.iter().flat_map(|hold| [hold.period.start, hold.period.end]);
        let end_ms = cuts.filter(|&cut| cut > start_ms).fold(period.end, i64::min);
        let of_period = (end_ms - start_ms) as f64 / (period.end - period.start) as f64;
        let weights = holds.iter().filter_map(|hold| hold.weight(holds, start_ms));
        let total: f64 = weights.map(|(weight, _)| weight).sum();
        for at in 0..holds.len() {
            if let Some((weight, is_alone)) = holds[at].weight(holds, start_ms) {
                let piece = Piece { period: start_ms..end_ms, weight: weight / total.max(1.0) };
                visit(&mut holds[at], &piece, of_period * piece.weight, is_alone);
            }
        }
        start_ms = end_ms;
    }
}

impl Hold<'_> {
    /// If it counts at a time: its part of the card, and whether it is alone on its device.
    fn weight(&self, all: &[Self], time_ms: i64) -> Option<(f64, bool)> {
        let is_active = |hold: &&Self| hold.period.contains(&time_ms);
        let counts = |hold: &&Self| {
            is_active(hold)
                && (hold.holder.kind() != JobKind::Lease
                    || !all.iter().filter(is_active).any(|other| other.outranks_lease(hold)))
        };
        counts(&self).then(|| {
            let sharers = all.iter().filter(counts).filter(|other| other.shares_device(self));
            let sharers = sharers.count().max(1);
            (f64::from(self.gpu.fraction.unwrap_or(1.0)) / sharers as f64, sharers == 1)
        })
    }

    /// Partitions without a GPU instance, as on AMD, are never held twice.
    fn shares_device(&self, other: &Self) -> bool {
        let is_identified = |gpu: &JobGpu| gpu.gpu_instance.is_some() || gpu.fraction.is_none();
        self.gpu.gpu_instance == other.gpu.gpu_instance
            && is_identified(self.gpu)
            && is_identified(other.gpu)
    }

    fn outranks_lease(&self, lease: &Self) -> bool {
        matches!(self.holder.kind(), JobKind::Slurm | JobKind::Pod)
            && (lease.gpu.fraction.is_none() || self.shares_device(lease))
    }

    /// Adds the share of a piece of a period. As with the card's usage, a short period counts in
    /// the hour in which it ends, and a long one is spread.
    fn add(&mut self, period: &Range<i64>, held: &Range<i64>, share: Share, follows_change: bool) {
        self.gpu.total += share;
        let mut add_to_hour = |hour_ms, held: &Range<i64>, share| {
            let share =
                CardShare { follows_change, ..CardShare::new(self.gpu.card, share, hour_ms, held) };
            let earlier = self.gpu.hours.iter_mut().filter(|hour| hour.hour_ms == hour_ms);
            if !share.merge_into(earlier.map(|hour| &mut hour.share)) {
                self.gpu.hours.push(HourShare { hour_ms, share });
            }
        };
        if period.end - period.start <= MAX_TICK_GAP || held.is_empty() {
            return add_to_hour(period.end - period.end % HOUR, held, share);
        }
        for hour_ms in (held.start - held.start % HOUR..held.end).step_by(HOUR as usize) {
            let within = held.start.max(hour_ms)..held.end.min(hour_ms + HOUR);
            let part = (within.end - within.start) as f64 / (held.end - held.start) as f64;
            add_to_hour(hour_ms, &within, share.scaled(part));
        }
    }

    fn note_readings<'p>(
        &mut self,
        readings: &Readings,
        is_alone: bool,
        processes: impl Iterator<Item = &'p Process>,
    ) {
        let gpu = &mut *self.gpu;
        let is_own = |process: &&Process| {
            process.gpu_instance == gpu.gpu_instance
                && identity_of_process(process) == identity(self.holder)
        };
        let of_device = readings[Metric::MemoryUsed].filter(|_| is_alone).map(i64::unsigned_abs);
        let bytes = of_device.or_else(|| {
            processes.filter(is_own).filter_map(|it| it.memory_bytes).reduce(u64::saturating_add)
        });
        let mib = bytes.and_then(|bytes| u32::try_from(bytes >> 20).ok());
        gpu.memory_peak_mib = gpu.memory_peak_mib.max(mib);
        if let Some(mhz) = readings.in_unit(Metric::SmClock)
            && is_idle(readings) == Some(false)
        {
            gpu.working_ticks = gpu.working_ticks.saturating_add(1);
            gpu.working_clock_mhz +=
                (mhz as f32 - gpu.working_clock_mhz) / gpu.working_ticks as f32;
        }
    }
}
