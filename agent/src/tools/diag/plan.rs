//! What each level does: how long each test runs, and in how much memory.

use std::{fs, path::Path, time::Duration};

use super::{
    protocol::Task,
    result::{Level, Test},
};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// With the driver's own context, `quick` stays under 4 GiB.
const QUICK_BYTES: u64 = 3 * GIB;
/// The host's memory is far slower than a card's.
const QUICK_HOST_BYTES: u64 = 256 * MIB;

/// The tests in the order in which they run, with their seconds in `quick` and in `full`. Speeds
/// come before the long loads heat the card. The first test also opens the device, so it is not one
/// for which the GPUs take turns.
const SCHEDULE: [(Test, f64, f64); 8] = [
    (Test::MemoryBandwidth, 0.3, 2.0),
    (Test::HostToDevice, 0.1, 0.4),
    (Test::DeviceToHost, 0.1, 0.4),
    (Test::Fp32, 0.3, 2.0),
    (Test::Fp64, 0.3, 2.0),
    (Test::Tensor, 0.5, 8.0),
    (Test::Compute, 0.3, 8.0),
    (Test::Memory, 0.3, 18.0),
];

pub(super) fn all_tests() -> Vec<Test> {
    SCHEDULE.map(|(test, ..)| test).to_vec()
}

/// The memory that a device's tests can draw on.
#[derive(Clone, Copy)]
pub(super) enum FreeMemory {
    OnDevice(u64),
    /// The device's share of what the host can spare.
    OnHost(u64),
}

pub(super) struct Plan {
    pub level: Level,
    pub seed: u64,
    pub burn_duration: Duration,
}

impl Plan {
    pub(super) fn task(&self, test: Test, free: FreeMemory, near_cpus: &[u32]) -> Task {
        let row = SCHEDULE.into_iter().find(|(scheduled, ..)| *scheduled == test);
        let (quick, full) = row.map_or((0.0, 0.0), |(_, quick, full)| (quick, full));
        let (seconds, load_share) = match self.level {
            Level::Quick => (quick, 0.0),
            Level::Full => (full, 0.5),
            Level::Burn if test.is_speed() => (quick, 0.0),
            // `compute` and `memory` share the time.
            Level::Burn => (self.burn_duration.as_secs_f64() / 2.0, 0.95),
        };
        Task {
            test,
            seed: self.seed,
            duration: Duration::from_secs_f64(seconds),
            memory_bytes: self.memory_bytes(free),
            load_share,
            near_cpus: near_cpus.to_vec(),
        }
    }

    /// Whether a level that stands for all of a card's memory cannot reach half of it.
    pub(super) fn leaves_most_untested(&self, free: FreeMemory, total_bytes: u64) -> bool {
        self.level != Level::Quick
            && matches!(free, FreeMemory::OnDevice(free) if free < total_bytes / 2)
    }

    pub(super) fn memory_bytes(&self, free: FreeMemory) -> u64 {
        let (usable, quick) = match free {
            // The driver needs room for our context, and for that of a job that starts meanwhile.
            // With less it may move buffers to the host, and the test would miss the card's memory.
            FreeMemory::OnDevice(free) => {
                (free.saturating_sub((free / 25).clamp(768 * MIB, 3 * GIB)), QUICK_BYTES)
            }
            FreeMemory::OnHost(share) => (share, QUICK_HOST_BYTES),
        };
        if self.level == Level::Quick { usable.min(quick) } else { usable }
    }
}

/// Half of what the host has available, within the limits of this process's control group.
pub(super) fn spare_host_memory(root: &Path) -> u64 {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let meminfo = read("proc/meminfo".as_ref());
    let available = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
    let kib = available.and_then(|text| text.split_whitespace().next()?.parse::<u64>().ok());
    let mut free = kib.map_or(2 * QUICK_HOST_BYTES, |kib| kib.saturating_mul(1024));

    for line in read("proc/self/cgroup".as_ref()).lines() {
        let (mount, limit, usage, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", "memory.current", group),
            [_, "memory", group] => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", group)
            }
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = Path::new(mount).join(group);
            let number = |name| read(&folder.join(name)).trim().parse::<u64>().ok();
            if let Some(limit) = number(limit) {
                free = free.min(limit.saturating_sub(number(usage).unwrap_or(0)));
            }
        }
    }
    free / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory_bytes(level: Level, free: FreeMemory) -> u64 {
        Plan { level, seed: 0, burn_duration: Duration::ZERO }.memory_bytes(free)
    }

    #[test]
    fn full_covers_95_percent_of_a_large_card_and_quick_stays_small() {
        for free in [16 * GIB, 24 * GIB, 79 * GIB, 140 * GIB] {
            let covered = memory_bytes(Level::Full, FreeMemory::OnDevice(free));
            assert!((free / 100 * 95..free - 512 * MIB).contains(&covered), "{free}");
            assert_eq!(memory_bytes(Level::Quick, FreeMemory::OnDevice(free)), 3 * GIB);
        }
        assert_eq!(memory_bytes(Level::Quick, FreeMemory::OnDevice(2 * GIB)), 1280 * MIB);
        assert_eq!(memory_bytes(Level::Full, FreeMemory::OnDevice(MIB)), 0);
    }

    #[test]
    fn full_is_no_test_of_a_card_whose_memory_is_mostly_taken() {
        let is_short = |level, free| {
            let plan = Plan { level, seed: 0, burn_duration: Duration::ZERO };
            plan.leaves_most_untested(FreeMemory::OnDevice(free), 80 * GIB)
        };
        assert!(is_short(Level::Full, 8 * GIB));
        assert!(!is_short(Level::Full, 76 * GIB) && !is_short(Level::Quick, 8 * GIB));
    }

    #[test]
    fn the_host_keeps_half_of_its_memory_or_of_a_control_groups_room() {
        let machine = gpuinv_drivers::Machine::new();
        machine.write("proc/meminfo", "MemTotal: 9999999 kB\nMemAvailable:  8388608 kB\n");
        assert_eq!(spare_host_memory(&machine.sysroot()), 4 * GIB);

        machine.write("proc/self/cgroup", "0::/job/step\n");
        machine.write("sys/fs/cgroup/job/step/memory.max", "max\n");
        machine.write("sys/fs/cgroup/job/memory.max", format!("{}\n", 3 * GIB));
        machine.write("sys/fs/cgroup/job/memory.current", format!("{GIB}\n"));
        assert_eq!(spare_host_memory(&machine.sysroot()), GIB);
    }
}
