//! Whether a GPU is healthy and available. A GPU is available if it has no obstacles, which come from:
//!
//! 1. its node's records: `NodeState::compute_availability`, cached for each slot;
//! 2. its card's records: `Availability::all_obstacles`, in `ledger.rs`;
//! 3. the time, by which a node can be stale before the ledger says so: `NodeView::obstacles_of`.

#[cfg(test)]
mod tests;

use gpuinv_model::Obstacles;
use gpuinv_proto::v1::{Health, Obstacle};

/// What a node's records say of one of its GPUs, and the facts that placement checks first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Availability {
    pub(super) card: u64,
    pub slot_key: u64,
    pub health: Health,
    pub(super) obstacles: Obstacles,
    pub memory_bytes: Option<u64>,
    pub make: Make,
}

/// Hashes of a GPU's vendor and model, for fast comparison.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Make {
    pub vendor: u64,
    pub model: u64,
}

/// The obstacles whose condition is true.
pub(super) fn collect_obstacles<const N: usize>(obstacles: [(Obstacle, bool); N]) -> Obstacles {
    obstacles.into_iter().filter_map(|(obstacle, applies)| applies.then_some(obstacle)).collect()
}
