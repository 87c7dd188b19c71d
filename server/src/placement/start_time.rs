//! Which obstacles and tests of a filter count, now and for a job that waits.

use gpuinv_model::Obstacles;
use gpuinv_proto::v1::Obstacle;

use super::Reserved;
use crate::query::{Filter, Row};

/// When the job would start, which decides which obstacles block it.
#[derive(Clone, Copy, Default)]
pub(super) enum StartTime<'a> {
    Now(&'a Reserved),
    /// Once the present leases and processes have ended.
    AfterJobs,
    /// Once faults are repaired too. Only the fleet's present GPUs count.
    #[default]
    AfterRepairs,
}

impl StartTime<'_> {
    pub(super) fn is_blocked_by(self, obstacle: Obstacle) -> bool {
        match self {
            Self::Now(_) => true,
            Self::AfterJobs => !is_job(obstacle),
            Self::AfterRepairs => matches!(obstacle, Obstacle::Split | Obstacle::Retired),
        }
    }

    pub(super) fn matches(self, filter: &Filter, row: Row, obstacles: Obstacles) -> bool {
        let uses_present_values = match self {
            Self::Now(_) => true,
            Self::AfterJobs => !obstacles.iter().any(is_job),
            Self::AfterRepairs => false,
        };
        match uses_present_values {
            true => filter.matches(row),
            false => filter.may_match(&|field| field.traits.stable.then(|| field.value(row))),
        }
    }
}

fn is_job(obstacle: Obstacle) -> bool {
    matches!(obstacle, Obstacle::Leased | Obstacle::Busy)
}
