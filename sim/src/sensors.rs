//! Simulated sensor readings. As on an H100, about a quarter of them change at each tick.

use fastrand::Rng;
use gpuinv_model::{Metric, Readings, time::MINUTE};

use crate::{
    Trouble,
    card::Card,
    job::Job,
    shapes::{Shape, Wiring},
};

const CLOCK_STEP_MHZ: i64 = 15;
const THROTTLE_IDLE: i64 = 0x1;
const THROTTLE_POWER_CAP: i64 = 0x4;
const THROTTLE_HW_SLOWDOWN: i64 = 0x8;
const THROTTLE_HW_THERMAL: i64 = 0x40;
const THROTTLE_POWER_BRAKE: i64 = 0x80;

/// What a GPU's sensors remember from one tick to the next.
#[derive(Default)]
pub(crate) struct Sensors {
    last_ms: Option<i64>,
    celsius: f64,
    energy_mj: i64,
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
        let throttle = throttle(card, util);
        let slowed = throttle & THROTTLE_HW_SLOWDOWN != 0;
        let (desktop, nvidia) = (shape.wiring == Wiring::Desktop, model.nvidia.is_some());
        let measured = shape.wiring != Wiring::Mig;
        let resting_link = desktop && !busy || card.has(Trouble::SlowLink);
        let lanes = 16 >> u8::from(desktop) >> u8::from(card.has(Trouble::NarrowLink));
        let uncorrected = 2 * i64::from(card.has(Trouble::UncorrectedErrors));
        let ecc = nvidia && !desktop;
        let sm_mhz = match busy && !slowed {
            true => model.clocks_mhz.0 - CLOCK_STEP_MHZ * rng.i64(0..8),
            false => 345,
        };
        let flicker = if busy { 2.0 } else { 0.75 };
        let [temp, memory_temp] = [0.0, 6.0]
            .map(|above| (self.celsius + above + flicker * (2.0 * rng.f64() - 1.0)).round() as i64);
        let values = [
            (Metric::Util, measured, util),
            (Metric::MemoryUtil, measured, util * rng.i64(36..44) / 100),
            (Metric::MemoryUsed, true, job.map_or(0, |job| job.memory_bytes as i64)),
            (Metric::Temp, true, temp),
            (Metric::MemoryTemp, !desktop, memory_temp),
            (Metric::Power, true, power_mw),
            (Metric::Energy, nvidia && new_minute, self.energy_mj),
            (Metric::SmClock, true, sm_mhz),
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

fn throttle(card: &Card, util: i64) -> i64 {
    match util {
        _ if card.has(Trouble::Overheating) => THROTTLE_HW_SLOWDOWN | THROTTLE_HW_THERMAL,
        _ if card.has(Trouble::PowerBrake) => THROTTLE_HW_SLOWDOWN | THROTTLE_POWER_BRAKE,
        ..=0 => THROTTLE_IDLE,
        1..=97 => 0,
        98.. => THROTTLE_POWER_CAP,
    }
}
