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

/// Where Intel's drivers count the milliseconds in which the GPU was idle.
const IDLE_TIME: [SensorPath; 2] = [
    SensorPath::Device("tile0/gt0/gtidle/idle_residency_ms"),
    SensorPath::DrmCard("power/rc6_residency_ms"),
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

fn find_files(device: &Path) -> Vec<(Metric, PathBuf, f64)> {
    let mut files: Vec<_> = SENSORS
        .iter()
        .filter_map(|(metric, path, per_unit)| Some((*metric, path.find(device)?, *per_unit)))
        .collect();
    files.dedup_by_key(|(metric, ..)| *metric);
    files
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
    idle_time: Option<PathBuf>,
    energy_mj: Rate,
    idle_ms: Rate,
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
        let files = find_files(&folder);
        let idle_time = IDLE_TIME.iter().find_map(|path| path.find(&folder));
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
            idle_time,
            energy_mj: Rate::default(),
            idle_ms: Rate::default(),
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
        if readings[Metric::FailingSensors] > Some(0) {
            // A driver that was loaded again has another hwmon folder.
            for new in find_files(&self.folder) {
                self.files
                    .iter_mut()
                    .filter(|old| old.0 == new.0)
                    .for_each(|old| *old = new.clone());
            }
        }
        if let Some((generation, width)) = self.link() {
            readings[Metric::PcieGen] = Some(generation.into());
            readings[Metric::PcieWidth] = Some(width.into());
        }
        // Intel's drivers report neither power nor utilisation.
        let power_mw = self.energy_mj.per_second(readings[Metric::Energy]);
        readings[Metric::Power] = readings[Metric::Power].or(power_mw);
        readings[Metric::Util] = readings[Metric::Util].or(self.percent_awake());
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

    fn percent_awake(&mut self) -> Option<i64> {
        let total_ms = read(self.idle_time.as_ref()?).and_then(|text| text.parse().ok());
        // It stays 0 on a GPU that is not allowed to rest.
        let idle_ms = self.idle_ms.per_second(total_ms.filter(|&ms| ms > 0))?;
        Some((100 - idle_ms / 10).max(0))
    }
}

/// A counter's last value, and when it was read.
#[derive(Default)]
struct Rate(Option<(i64, Instant)>);

impl Rate {
    fn per_second(&mut self, value: Option<i64>) -> Option<i64> {
        let (before, then) = std::mem::replace(&mut self.0, value.zip(Some(Instant::now())))?;
        let rise = value?.checked_sub(before).filter(|&rise| rise >= 0)?;
        Some((rise as f64 / then.elapsed().as_secs_f64()) as i64)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn intels_utilization_is_the_time_in_which_it_is_awake_if_it_ever_rests() {
        let (root, address) = (tempfile::tempdir().unwrap(), "0000:09:00.0");
        let folder = devices_folder(root.path()).join(address).join("tile0/gt0/gtidle");
        fs::create_dir_all(&folder).unwrap();
        let rest = |idle_ms: &str| fs::write(folder.join("idle_residency_ms"), idle_ms).unwrap();
        rest("0");
        let mut sensors = Sensors::find(root.path(), &Sysfs::default(), address.parse().unwrap());
        let util = ["0", "0", "5000", "5000", "999999999"].map(|idle_ms| {
            rest(idle_ms);
            sensors.read().unwrap()[Metric::Util]
        });
        assert_eq!(util, [None, None, None, Some(100), Some(0)]);
    }
}
