//! The time that a store can be sure of.
//!
//! Steady time begins at the server's time, and advances by the boot clock while any server runs. The
//! **lead** is the server's time minus steady time. Downtime and a wrong clock both raise it, but only
//! downtime does so for good. So proven time adds only the smallest lead of this period and the last.

use gpuinv_model::time::HOUR;

use super::TimeKeeper;

const PERIOD: i64 = 12 * HOUR;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct StoreTime {
    /// 0 before the first commit.
    pub steady_ms: i64,
    /// The smallest lead in the current period of steady time.
    pub least_lead_ms: i64,
    /// The smallest lead in the period before.
    pub earlier_least_lead_ms: i64,
    pub keeper: TimeKeeper,
}

impl StoreTime {
    pub(super) fn advance(self, steady_ms: i64, now_ms: i64) -> Self {
        let lead_ms = now_ms - steady_ms;
        if steady_ms / PERIOD == self.steady_ms / PERIOD {
            return Self { steady_ms, least_lead_ms: self.least_lead_ms.min(lead_ms), ..self };
        }
        Self {
            steady_ms,
            least_lead_ms: lead_ms,
            earlier_least_lead_ms: self.least_lead_ms,
            ..self
        }
    }

    /// A lower bound on the real time, by every reading of the clock in the last two periods.
    pub(super) fn proven_ms(self) -> i64 {
        self.steady_ms + self.least_lead_ms.min(self.earlier_least_lead_ms)
    }
}
