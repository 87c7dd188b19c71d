//! The clock that stamps one run's messages.

use gpuinv_model::time::now_ms;
use rustix::time::{ClockId, clock_gettime};

/// The wall clock as it was at the start, plus the time since. Setting the wall clock does not move
/// it, so one measured offset corrects all of a run's messages.
#[derive(Clone, Copy)]
pub(crate) struct RunClock {
    boot_time_ms: i64,
}

impl RunClock {
    pub(crate) fn start() -> Self {
        Self { boot_time_ms: now_ms() - read_ms(ClockId::Boottime) }
    }

    pub(crate) fn now_ms(self) -> i64 {
        self.boot_time_ms + read_ms(ClockId::Boottime)
    }

    /// The time of a kernel log record. One that claims to be from the future is from now.
    pub(crate) fn of_kernel_log(self, since_boot_us: i64) -> i64 {
        self.now_ms() - (read_ms(ClockId::Monotonic) - since_boot_us / 1000).max(0)
    }
}

fn read_ms(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}
