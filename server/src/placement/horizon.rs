//! Which obstacles and tests of a filter count, now and for a job that waits.

use gpuinv_model::{Obstacles, fields::Origin};
use gpuinv_proto::v1::Obstacle;

use super::Reserved;
use crate::query::{Field, Filter, Row};

/// When the job would start, which decides what stands in its way.
#[derive(Clone, Copy, Default)]
pub(super) enum Horizon<'a> {
    Now(&'a Reserved),
    /// Once the present leases and processes have ended.
    AfterJobs,
    /// Also after repairs, with the GPUs that the fleet has now.
    #[default]
    Ever,
}

impl Horizon<'_> {
    pub(super) fn is_blocked_by(self, obstacle: Obstacle) -> bool {
        match self {
            Self::Now(_) => true,
            Self::AfterJobs => !is_job(obstacle),
            Self::Ever => matches!(obstacle, Obstacle::Split | Obstacle::Retired),
        }
    }

    pub(super) fn matches(self, filter: &Filter, row: Row, obstacles: Obstacles) -> bool {
        let is_present = match self {
            Self::Now(_) => true,
            Self::AfterJobs => !obstacles.iter().any(is_job),
            Self::Ever => false,
        };
        match is_present {
            true => filter.matches(row),
            false => filter.may_match(&|field| is_lasting(field).then(|| field.value(row))),
        }
    }
}

fn is_job(obstacle: Obstacle) -> bool {
    matches!(obstacle, Obstacle::Leased | Obstacle::Busy)
}

/// Whether a field keeps its value while jobs and faults come and go.
fn is_lasting(field: &Field) -> bool {
    let name = field.column.name.as_str();
    match field.origin {
        Origin::Fact | Origin::Detail => {
            !matches!(name, "state" | "state_reason" | "recovery_action" | "paused" | "gpus_ok")
        }
        Origin::Ledger => name.starts_with("label.") || matches!(name, "card" | "simulated"),
        Origin::Latest | Origin::Contact => false,
    }
}
