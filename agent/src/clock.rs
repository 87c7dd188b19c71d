//! The clock for the timestamps of one run. A run lasts from the agent's start to its exit.

use std::{fs, sync::LazyLock};

use gpuinv_model::time::now_ms;
use rustix::time::{ClockId, clock_gettime};
use xxhash_rust::xxh3::xxh3_64;

/// The wall time at the start of the run, plus the time elapsed since. Setting the wall clock does
/// not move this clock, so one measured offset corrects all of the run's messages.
#[derive(Clone, Copy)]
pub(crate) struct RunClock {
    /// When the machine booted, by this clock.
    pub boot_time_ms: i64,
}

impl RunClock {
    pub(crate) fn start() -> Self {
        Self { boot_time_ms: now_ms() - since_boot_ms() }
    }

    pub(crate) fn now_ms(self) -> i64 {
        self.boot_time_ms + since_boot_ms()
    }

    /// How far the wall clock has been set forward since the run started.
    pub(crate) fn wall_step_ms(self) -> i64 {
        Self::start().boot_time_ms - self.boot_time_ms
    }

    /// Converts a kernel log timestamp to this clock. A time in the future becomes the current
    /// time.
    pub(crate) fn convert_kernel_time(self, since_boot_us: i64) -> i64 {
        self.now_ms() - (read_ms(ClockId::Monotonic) - since_boot_us / 1000).max(0)
    }
}

/// Reads the boot clock, which cannot be set.
pub(crate) fn since_boot_ms() -> i64 {
    read_ms(ClockId::Boottime)
}

/// Identifies the boot that the boot clock counts from. It ignores `--sysroot` and `--replay`. If
/// the kernel gives no boot id, each process gets a random value.
pub(crate) fn boot() -> u64 {
    static BOOT: LazyLock<u64> = LazyLock::new(|| {
        fs::read("/proc/sys/kernel/random/boot_id").map_or(fastrand::u64(..), |id| xxh3_64(&id))
    });
    *BOOT
}

fn read_ms(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}
