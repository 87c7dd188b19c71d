//! Interprets NVML's numbers for a GPU's part in an NVLink fabric.

use gpuinv_proto::v1::{Fabric, FabricState, Health};

use crate::observations::FabricStatus;

/// The two-bit fields of the health mask, from the lowest up, and how bad each is when it is 1.
/// 2 means healthy, and 0 not supported.
const CONDITIONS: [(&str, Health); 4] = [
    ("degraded_bandwidth", Health::Warning),
    ("route_recovery", Health::Warning),
    ("route_unhealthy", Health::Critical),
    ("access_timeout_recovery", Health::Warning),
];
/// The values of the mask's next four bits, from 2 up. 1 means that the configuration is right.
const WRONG_CONFIGURATIONS: [&str; 4] =
    ["incorrect_system_guid", "incorrect_chassis_serial", "no_partition", "insufficient_nvlinks"];

/// `None` for a GPU that is in no fabric.
pub(super) fn describe(seen: FabricStatus) -> Option<Fabric> {
    let state = match (seen.state, seen.status) {
        (0, _) => return None,
        (1, _) => FabricState::NotStarted,
        (2, _) => FabricState::InProgress,
        (3, 0) => FabricState::Ready,
        (3, _) => FabricState::Failed,
        _ => FabricState::Unspecified,
    };
    let mask = seen.health_mask.unwrap_or(0);
    let problems = problems(mask);
    let worst = problems.iter().map(|&(_, health)| health).max();
    let health = match (seen.health_summary, worst) {
        (Some(2), _) => Health::Critical,
        (Some(3), _) | (Some(1), Some(_)) => Health::Warning,
        (_, Some(worst)) => worst,
        (Some(1), None) => Health::Ok,
        _ if mask != 0 => Health::Ok,
        _ => Health::Unspecified,
    };
    Some(Fabric {
        state: state.into(),
        error: (state == FabricState::Failed).then_some(seen.status),
        health: health.into(),
        problems: problems.into_iter().map(|(name, _)| name).collect(),
    })
}

fn problems(mask: u32) -> Vec<(String, Health)> {
    let faulty = CONDITIONS.iter().enumerate().filter(|(at, _)| mask >> (2 * at) & 0b11 == 1);
    let mut problems: Vec<_> = faulty.map(|(_, &(name, health))| (name.into(), health)).collect();
    if let Some(at) = (mask >> 8 & 0b1111).checked_sub(2) {
        let name = WRONG_CONFIGURATIONS.get(at as usize).unwrap_or(&"incorrect_configuration");
        problems.push(((*name).to_owned(), Health::Critical));
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_follows_the_summary_and_else_the_mask() {
        for (mask, health_summary, health, problems) in [
            (0, None, Health::Unspecified, ""),
            (0xaa, None, Health::Ok, ""),
            (0x80, Some(0), Health::Ok, ""),
            (0x1aa, Some(1), Health::Ok, ""),
            (0xa9, None, Health::Warning, "degraded_bandwidth"),
            (0x66, None, Health::Warning, "route_recovery access_timeout_recovery"),
            (0x9a, None, Health::Critical, "route_unhealthy"),
            (0x9a, Some(3), Health::Warning, "route_unhealthy"),
            (0x9a, Some(1), Health::Warning, "route_unhealthy"),
            (0x4aa, None, Health::Critical, "no_partition"),
            (0xfaa, None, Health::Critical, "incorrect_configuration"),
            (0xaa, Some(2), Health::Critical, ""),
        ] {
            let seen =
                FabricStatus { state: 3, status: 0, health_mask: Some(mask), health_summary };
            let fabric = describe(seen).unwrap();
            assert_eq!(
                (fabric.health(), &*fabric.problems.join(" ")),
                (health, problems),
                "{seen:?}"
            );
        }
    }
}
