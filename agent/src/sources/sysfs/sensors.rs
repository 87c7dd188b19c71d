//! Samples from sysfs, DRM and hwmon. A GPU that NVML reports on needs only the `counters`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Instant,
};

use gpuinv_model::{Metric, PciAddress, Readings};
use rustix::io::Errno;

use super::{counters::Counters, devices_folder, is_asleep};
use crate::{
    observations::{
        Sysfs,
        link::{self, LinkLocation},
    },
    sources::small_files::{list, read, try_read},
};

/// Where a driver may put a value.
enum SensorPath {
    Device(&'static str),
    DrmCard(&'static str),
    Hwmon(&'static str),
    /// The input of the hwmon channel of this kind that has this label.
    Labelled(&'static str, &'static str),
    /// In the hwmon folder of this driver only.
    HwmonOf(&'static str, &'static str),
}

/// Each row is a metric, a file, and the divisor from the file's unit to the metric's stored unit.
/// A metric's rows must be adjacent, and the first file that exists is used.
const SENSORS: &[(Metric, SensorPath, f64)] = &[
    (Metric::Util, SensorPath::Device("gpu_busy_percent"), 1.0),
    (Metric::MemoryUtil, SensorPath::Device("mem_busy_percent"), 1.0),
    (Metric::MemoryUsed, SensorPath::Device("mem_info_vram_used"), 1.0),
    (Metric::Temp, SensorPath::Labelled("temp", "edge"), 1e3),
    (Metric::Temp, SensorPath::Labelled("temp", "junction"), 1e3),
    (Metric::Temp, SensorPath::Labelled("temp", "pkg"), 1e3),
    (Metric::Temp, SensorPath::Hwmon("temp1_input"), 1e3),
    (Metric::MemoryTemp, SensorPath::Labelled("temp", "mem"), 1e3),
    (Metric::MemoryTemp, SensorPath::Labelled("temp", "vram"), 1e3),
    (Metric::Power, SensorPath::Hwmon("power1_average"), 1e3),
    (Metric::Power, SensorPath::Hwmon("power1_input"), 1e3),
    (Metric::Energy, SensorPath::Hwmon("energy1_input"), 1e3),
    (Metric::Energy, SensorPath::Hwmon("energy2_input"), 1e3),
    (Metric::SmClock, SensorPath::Labelled("freq", "sclk"), 1e6),
    (Metric::SmClock, SensorPath::Device("tile0/gt0/freq0/act_freq"), 1.0),
    (Metric::SmClock, SensorPath::DrmCard("gt_act_freq_mhz"), 1.0),
    (Metric::MemoryClock, SensorPath::Labelled("freq", "mclk"), 1e6),
    // Intel's pwm1 stays 0 while the firmware runs the fans.
    (Metric::Fan, SensorPath::HwmonOf("amdgpu", "pwm1"), 2.55),
    (Metric::FanRpm, SensorPath::Hwmon("fan1_input"), 1.0),
];

impl SensorPath {
    fn find(&self, device: &Path) -> Option<PathBuf> {
        let folders = |kind: &str| {
            let parent = device.join(kind);
            list(&parent).into_iter().map(move |name| parent.join(name))
        };
        let existing = |path: PathBuf| path.exists().then_some(path);
        match *self {
            Self::Device(file) => existing(device.join(file)),
            Self::DrmCard(file) => folders("drm").find_map(|card| existing(card.join(file))),
            Self::Hwmon(file) => folders("hwmon").find_map(|hwmon| existing(hwmon.join(file))),
            Self::HwmonOf(driver, file) => folders("hwmon")
                .filter(|hwmon| read(hwmon.join("name")).as_deref() == Some(driver))
                .find_map(|hwmon| existing(hwmon.join(file))),
            Self::Labelled(kind, label) => folders("hwmon").find_map(|hwmon| {
                list(&hwmon).iter().filter(|name| name.starts_with(kind)).find_map(|name| {
                    let channel = name.strip_suffix("_label")?;
                    (read(hwmon.join(name))? == label)
                        .then(|| hwmon.join(format!("{channel}_input")))
                })
            }),
        }
    }
}

/// The sensors of each GPU that is awake.
pub(crate) type SensorsByGpu = BTreeMap<PciAddress, Sensors>;

/// One GPU's sensor files, found once and read at each tick.
pub(crate) struct Sensors {
    folder: PathBuf,
    /// The rows of [`SENSORS`] that this GPU has, with their full paths.
    files: Vec<(Metric, PathBuf, f64)>,
    /// The folder of the device that has the real link.
    link_port: Option<PathBuf>,
    /// amdgpu's own report of the link. It is used when the card's switch is not visible.
    link_levels: Option<PathBuf>,
    last_energy: Option<(i64, Instant)>,
    pub counters: Counters,
}

impl Sensors {
    pub(crate) fn find_all(root: &Path, sysfs: &Sysfs) -> SensorsByGpu {
        let awake = sysfs.gpus().filter(|(_, gpu)| !gpu.is_asleep() && !gpu.is_passed_through());
        awake.map(|(&address, _)| (address, Self::find(root, sysfs, address))).collect()
    }

    fn find(root: &Path, sysfs: &Sysfs, address: PciAddress) -> Self {
        let folder_of = |address: PciAddress| devices_folder(root).join(address.to_string());
        let folder = folder_of(address);
        let mut files: Vec<_> = SENSORS
            .iter()
            .filter_map(|(metric, path, per_unit)| Some((*metric, path.find(&folder)?, *per_unit)))
            .collect();
        files.dedup_by_key(|(metric, ..)| *metric);
        let link = link::locate(sysfs, address);
        let link_levels = matches!(link, Some(LinkLocation::Endpoint(_)))
            .then(|| folder.join("pp_dpm_pcie"))
            .filter(|levels| levels.exists());
        let link_port = link.map(|link| folder_of(link.address()));
        Self {
            folder,
            files,
            link_port,
            link_levels,
            last_energy: None,
            counters: Counters::find(root, sysfs, address),
        }
    }

    /// Reads the sensors. Returns `None` while the GPU is asleep.
    pub(crate) fn read(&mut self) -> Option<Readings> {
        // The GPU may have been suspended since its sensors were found.
        if is_asleep(&self.folder) {
            return None;
        }
        let mut readings = self.read_files();
        if let Some((generation, width)) = self.link() {
            readings[Metric::PcieGen] = Some(generation.into());
            readings[Metric::PcieWidth] = Some(width.into());
        }
        let derived_power = self.mean_power(readings[Metric::Energy]);
        readings[Metric::Power] = readings[Metric::Power].or(derived_power);
        Some(readings.plausible())
    }

    /// Reads the files of [`SENSORS`], and notes those that fail.
    fn read_files(&self) -> Readings {
        let (mut readings, mut failing) = (Readings::default(), 0);
        let has_power_sensor = self.files.iter().any(|&(metric, ..)| metric == Metric::Power);
        for (metric, path, per_unit) in &self.files {
            match try_read(path).map(|text| text.parse::<i64>()) {
                Ok(Ok(value)) => readings[*metric] = Some((value as f64 / per_unit).round() as i64),
                Err(error)
                    if matches!(
                        Errno::from_io_error(&error),
                        Some(Errno::ACCESS | Errno::OPNOTSUPP)
                    ) => {}
                _ if *metric == Metric::Energy && !has_power_sensor => {
                    failing |= Metric::Power.sensor_bit()
                }
                _ => failing |= metric.sensor_bit(),
            }
        }
        readings[Metric::FailingSensors] = (!self.files.is_empty()).then_some(failing);
        readings
    }

    fn link(&self) -> Option<(u32, u32)> {
        let by_driver = || link::current_level(&read(self.link_levels.as_ref()?)?);
        by_driver().or_else(|| {
            let port = self.link_port.as_ref()?;
            link::parse(
                &read(port.join("current_link_speed"))?,
                &read(port.join("current_link_width"))?,
            )
        })
    }

    /// Computes power from the energy counter, because Intel's drivers report no power.
    fn mean_power(&mut self, energy_mj: Option<i64>) -> Option<i64> {
        let (before, then) =
            std::mem::replace(&mut self.last_energy, energy_mj.map(|mj| (mj, Instant::now())))?;
        let used_mj = energy_mj?.checked_sub(before).filter(|&used| used >= 0)?;
        Some((used_mj as f64 / then.elapsed().as_secs_f64()) as i64)
    }
}
