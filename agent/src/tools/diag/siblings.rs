//! Compares a GPU's speeds with those of its siblings: the node's other GPUs of the same model and
//! power limit.

use super::result::{Outcome, TestResult};

/// The median speed of the siblings in the same test. `None` if there is nothing to compare.
pub(super) fn typical_speed<'a>(
    result: &TestResult,
    others: impl Iterator<Item = &'a TestResult>,
) -> Option<f64> {
    let is_sibling = |other: &&TestResult| {
        (other.test, &other.device, other.power_limit)
            == (result.test, &result.device, result.power_limit)
    };
    speed(result)?;
    let mut speeds: Vec<_> = others.filter(is_sibling).filter_map(speed).collect();
    speeds.sort_by(f64::total_cmp);
    // The lower of two middle values, so that one fast card does not make the others slow.
    speeds.get(speeds.len().checked_sub(1)? / 2).copied()
}

/// Says by how much the result is below `typical`, if that is too much.
pub(super) fn shortfall(result: &TestResult, typical: f64) -> Option<String> {
    let share = result.test.shortfall(speed(result)?, typical)?;
    Some(format!("{:.0}% below its siblings' {typical} {}", 100.0 * share, result.unit))
}

fn speed(result: &TestResult) -> Option<f64> {
    result.value.filter(|_| result.test.is_speed() && result.result == Outcome::Passed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tools::diag::result::Test;

    fn card(model: &str, power_limit: f64, value: f64) -> TestResult {
        serde_json::from_value(json!({
            "device": model, "power_limit": power_limit, "value": value, "unit": "TFLOP/s",
            "test": "fp32", "result": "passed", "slow": false, "supported": true,
            "level": "quick", "seed": 1, "duration": 1, "xids": [],
        }))
        .unwrap()
    }

    fn judge(value: f64, others: &[TestResult]) -> Option<String> {
        let result = card("H100", 700.0, value);
        shortfall(&result, typical_speed(&result, others.iter())?)
    }

    #[test]
    fn over_a_tenth_below_the_siblings_is_slow() {
        let siblings = [60.0, 61.0, 20.0].map(|value| card("H100", 700.0, value));
        assert_eq!(judge(55.0, &siblings), None);
        assert_eq!(judge(20.0, &siblings).unwrap(), "67% below its siblings' 60 TFLOP/s");
    }

    #[test]
    fn a_copy_from_the_host_may_vary_more_but_not_halve() {
        let copy = |value| TestResult { test: Test::HostToDevice, ..card("H100", 700.0, value) };
        assert_eq!(shortfall(&copy(43.3), 51.1), None);
        assert!(shortfall(&copy(27.0), 51.1).is_some());
    }

    #[test]
    fn one_fast_card_another_model_or_another_limit_makes_nothing_slow() {
        assert_eq!(judge(50.0, &[card("H100", 700.0, 51.0), card("H100", 700.0, 70.0)]), None);
        assert_eq!(judge(50.0, &[card("B200", 700.0, 80.0), card("H100", 900.0, 70.0)]), None);
    }
}
