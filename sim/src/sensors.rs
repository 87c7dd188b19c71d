//! Simulated sensor readings. As on an H100, about a quarter of them change at each tick.

use fastrand::Rng;
use gpuinv_model::{
    DeviceClass, Metric, Readings,
    time::{MINUTE, SECOND},
};

use crate::{
    Trouble,
    card::Card,
    job::{Job, MIG_INSTANCE},
    shapes::{Shape, Wiring},
};

const CLOCK_STEP_MHZ: i64 = 15;
/// NVML's number for Hopper, the first architecture that has activity counters.
const HOPPER: u32 = 9;
const OLD_ERRORS: i64 = 50_000;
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
    uptime_ms: i64,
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
        let locked = card.has(Trouble::LockedClocks);
        let load = if locked { util / 2 } else { util };
        let power_mw = card.power_limit_w(model) * (100 + load * 9).min(995)
            + rng.i64(-300..300) * (1 + load / 5);
        let settled = match load as f64 {
            _ if card.has(Trouble::Overheating) => 91.0,
            load if card.has(Trouble::PoorCooling) => 31.0 + load * 0.58,
            load => 31.0 + load * 0.3,
        };
        let elapsed_ms = self.last_ms.map(|last_ms| time_ms - last_ms);
        self.celsius +=
            (settled - self.celsius) * elapsed_ms.map_or(1.0, |ms| (ms as f64 / 40_000.0).min(1.0));
        self.energy_mj += power_mw * elapsed_ms.unwrap_or(0) / 1000;
        self.uptime_ms += elapsed_ms.unwrap_or(0);
        if card.has(Trouble::FailingSensors) {
            let all = Metric::SENSORS.map(Metric::sensor_bit).into_iter().sum();
            return Readings::from_iter([(Metric::FailingSensors, all)]);
        }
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
        let ecc = !desktop && !card.has(Trouble::EccOff);
        let corrected = self.errors(card, Trouble::CorrectedErrors, 1);
        let linked = matches!(shape.wiring, Wiring::NvSwitch(_) | Wiring::Pairs(_) | Wiring::Xgmi);
        let gpm = model.nvidia.is_some_and(|(architecture, ..)| architecture >= HOPPER);
        let sm_mhz = match busy && !slowed {
            true if locked => model.clocks_mhz.0 / 2,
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
            (Metric::EccCorrected, ecc, corrected),
            (Metric::EccUncorrected, ecc, uncorrected),
            (Metric::EccCorrectedLifetime, ecc && nvidia, corrected + (card.identity % 3) as i64),
            (Metric::EccUncorrectedLifetime, ecc && nvidia, uncorrected),
            (Metric::ProcessCount, true, job.is_some().into()),
            (Metric::SmActive, gpm, util * rng.i64(80..90) / 10),
            (Metric::SmOccupancy, gpm, util * rng.i64(28..32) / 100),
            (Metric::TensorActive, gpm, util * rng.i64(45..55) / 100),
            (Metric::MemoryActive, gpm, util * rng.i64(30..36) / 100),
            (Metric::EngineActive, gpm, util),
            (Metric::PcieTx, gpm, util * rng.i64(2..6)),
            (Metric::PcieRx, gpm, util * rng.i64(8..24)),
            (Metric::NvlinkTx, gpm, util * rng.i64(300..500)),
            (Metric::NvlinkRx, gpm, util * rng.i64(300..500)),
            (Metric::EncoderUtil, nvidia && measured, 0),
            (Metric::DecoderUtil, nvidia && measured, 0),
            (Metric::PcieReplays, true, self.errors(card, Trouble::PcieReplays, 2)),
            (Metric::AerCorrected, !desktop, old_errors(card)),
            (Metric::AerNonfatal, !desktop, 0),
            (Metric::AerFatal, !desktop, card.has(Trouble::FatalPcieError).into()),
            (Metric::LinkErrors, linked, self.errors(card, Trouble::LinkErrors, 500)),
            (Metric::LinkRecoveries, linked && nvidia, old_errors(card)),
            (Metric::LinkFailures, linked, 0),
            (Metric::FailingSensors, true, 0),
        ];
        values
            .into_iter()
            .filter_map(|(metric, known, value)| known.then_some((metric, value)))
            .collect()
    }

    /// The counters of the network port beside the card.
    pub(crate) fn read_port(&self, card: &Card) -> Readings {
        let value = |metric| match metric {
            Metric::Flaps => old_errors(card) + self.errors(card, Trouble::PortFlaps, 1) / 600,
            Metric::SymbolErrors => self.errors(card, Trouble::PortErrors, 1),
            _ => old_errors(card),
        };
        DeviceClass::NetworkPort.metrics().map(|metric| (metric, value(metric))).collect()
    }

    /// A counter that rises while the card has this trouble.
    fn errors(&self, card: &Card, trouble: Trouble, per_second: i64) -> i64 {
        old_errors(card) + i64::from(card.has(trouble)) * per_second * self.uptime_ms / SECOND
    }
}

pub(crate) fn read_mig_instance(id: u32, job: Option<Job>) -> Readings {
    let job = job.filter(|_| id == MIG_INSTANCE);
    let memory = job.map_or(0, |job| job.memory_bytes as i64);
    Readings::from_iter([
        (Metric::MemoryUsed, memory),
        (Metric::ProcessCount, job.is_some().into()),
    ])
}

fn old_errors(card: &Card) -> i64 {
    if card.has(Trouble::OldErrors) { OLD_ERRORS } else { 0 }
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
