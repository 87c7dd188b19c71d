//! Jobs, and the readings that they cause.

use fastrand::Rng;
use gpuinv_model::{
    Metric, Readings,
    time::{HOUR, MINUTE},
};

use crate::{
    Trouble,
    machine::{Card, Machine},
    shapes::{Shape, Wiring},
};

const ACCOUNTS: [&str; 4] = ["training", "inference", "research", "ci"];
const THROTTLE_IDLE: i64 = 0x1;
const THROTTLE_POWER_CAP: i64 = 0x4;
const THROTTLE_HW_SLOWDOWN: i64 = 0x8;
const THROTTLE_HW_THERMAL: i64 = 0x40;
const THROTTLE_POWER_BRAKE: i64 = 0x80;

#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub id: u32,
    pub account: &'static str,
    pub memory_bytes: u64,
    util: i64,
}

/// What a GPU's sensors remember from one tick to the next.
#[derive(Default)]
pub(crate) struct Sensors {
    last_ms: Option<i64>,
    celsius: f64,
    energy_mj: i64,
}

pub(crate) struct Scheduler {
    next_change_ms: i64,
}

impl Scheduler {
    pub(crate) fn new() -> Self {
        Self { next_change_ms: i64::MIN }
    }

    /// Troubles that show only under load must have a job at once.
    pub(crate) fn hurry(&mut self) {
        self.next_change_ms = i64::MIN;
    }

    /// Ends the machine's job and perhaps starts another, when the time has come. True if it has.
    pub(crate) fn advance(&mut self, machine: &mut Machine, time_ms: i64, rng: &mut Rng) -> bool {
        if time_ms < self.next_change_ms {
            return false;
        }
        self.next_change_ms = time_ms + rng.i64(20 * MINUTE..6 * HOUR);
        let job = Job {
            id: rng.u32(100_000..1_000_000),
            account: ACCOUNTS[rng.usize(..ACCOUNTS.len())],
            memory_bytes: (machine.shape.model.memory_bytes / 100 * rng.u64(30..95))
                .next_multiple_of(2 << 20),
            util: rng.i64(60..=100),
        };
        let taken = machine.seats.len() * [0, 1, 2, 2][rng.usize(..4)] / 2;
        for (number, seat) in machine.seats.iter_mut().enumerate() {
            let has = |trouble| seat.card.as_ref().is_some_and(|card| card.has(trouble));
            seat.job = match () {
                () if has(Trouble::IdleJob) => {
                    seat.job.filter(|job| job.util == 0).or(Some(Job { util: 0, ..job }))
                }
                () if [Trouble::SlowLink, Trouble::Overheating, Trouble::PowerBrake]
                    .into_iter()
                    .any(has) =>
                {
                    Some(job)
                }
                () => (number < taken).then_some(job),
            };
        }
        true
    }
}

impl Sensors {
    pub(crate) fn read(
        &mut self,
        shape: &Shape,
        card: &Card,
        job: Option<Job>,
        time_ms: i64,
        rng: &mut Rng,
    ) -> Readings {
        let model = &shape.model;
        let util =
            job.filter(|job| job.util > 0).map_or(0, |job| (job.util + rng.i64(-8..=8)).min(100));
        let busy = util > 0;
        let power_mw =
            model.power_limit_w * (100 + util * 9).min(995) + rng.i64(-300..300) * (1 + util / 5);
        let hot = card.has(Trouble::Overheating);
        let settled = if hot { 91.0 } else { 31.0 + util as f64 * 0.42 };
        let elapsed_ms = self.last_ms.map(|last_ms| time_ms - last_ms);
        self.celsius +=
            (settled - self.celsius) * elapsed_ms.map_or(1.0, |ms| (ms as f64 / 40_000.0).min(1.0));
        self.energy_mj += power_mw * elapsed_ms.unwrap_or(0) / 1000;
        let new_minute = self
            .last_ms
            .replace(time_ms)
            .is_none_or(|last_ms| last_ms / MINUTE != time_ms / MINUTE);
        let throttle = match () {
            () if hot => THROTTLE_HW_SLOWDOWN | THROTTLE_HW_THERMAL,
            () if card.has(Trouble::PowerBrake) => THROTTLE_HW_SLOWDOWN | THROTTLE_POWER_BRAKE,
            () if util > 97 => THROTTLE_POWER_CAP,
            () if busy => 0,
            () => THROTTLE_IDLE,
        };
        let slowed = throttle & THROTTLE_HW_SLOWDOWN != 0;
        let (desktop, nvidia) = (shape.wiring == Wiring::Desktop, model.nvidia.is_some());
        let measured = shape.wiring != Wiring::Mig;
        let resting_link = desktop && !busy || card.has(Trouble::SlowLink);
        let lanes = 16 >> u8::from(desktop) >> u8::from(card.has(Trouble::NarrowLink));
        let uncorrected = 2 * i64::from(card.has(Trouble::UncorrectedErrors));
        let ecc = nvidia && !desktop;
        let values = [
            (Metric::Util, measured, util),
            (Metric::MemoryUtil, measured, util * 2 / 5),
            (Metric::MemoryUsed, true, job.map_or(0, |job| job.memory_bytes as i64)),
            (Metric::Temp, true, self.celsius.round() as i64),
            (Metric::MemoryTemp, !desktop, self.celsius.round() as i64 + 6),
            (Metric::Power, true, power_mw),
            (Metric::Energy, nvidia && new_minute, self.energy_mj),
            (Metric::SmClock, true, if busy && !slowed { model.clocks_mhz.0 } else { 345 }),
            (Metric::MemoryClock, true, model.clocks_mhz.1),
            (Metric::Fan, desktop, 30 + util / 2),
            (Metric::Pstate, nvidia, if desktop && !busy { 8 } else { 0 }),
            (Metric::Throttle, nvidia, throttle),
            (Metric::PcieGen, true, if resting_link { 1 } else { model.pcie_gen }),
            (Metric::PcieWidth, true, lanes),
            (Metric::EccCorrected, ecc, 0),
            (Metric::EccUncorrected, ecc, uncorrected),
            (Metric::EccCorrectedLifetime, ecc, (card.identity % 3) as i64),
            (Metric::EccUncorrectedLifetime, ecc, uncorrected),
            (Metric::ProcessCount, nvidia, job.is_some().into()),
        ];
        values
            .into_iter()
            .filter_map(|(metric, known, value)| known.then_some((metric, value)))
            .collect()
    }
}
