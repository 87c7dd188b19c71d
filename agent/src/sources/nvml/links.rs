//! Reads the error counters of a GPU's NVLinks. Each generation has its own fields for them.

use std::collections::BTreeMap;

use gpuinv_model::{Metric, Readings};
use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::field_id::*;

use super::raw;

/// Fields that count for all links together, up to Ampere.
const TOTALS: [(Metric, u32); 4] = [
    (Metric::LinkErrors, NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL),
    (Metric::LinkErrors, NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL),
    (Metric::LinkErrors, NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL),
    (Metric::LinkRecoveries, NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL),
];
/// Fields of one link, on Hopper.
const NVLINK_4: [(Metric, u32); 3] = [
    (Metric::LinkErrors, NVML_FI_DEV_NVLINK_ERROR_DL_CRC),
    (Metric::LinkErrors, NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY),
    (Metric::LinkRecoveries, NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY),
];
/// Fields of one link, from Blackwell on.
const NVLINK_5: [(Metric, u32); 2] = [
    (Metric::LinkRecoveries, NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS),
    (Metric::LinkFailures, NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS),
];

#[derive(Default)]
pub(super) struct LinkCounters {
    /// The last count by field and link. A link that misses an answer keeps its count, or the sum
    /// would seem to rise when it answers again.
    counts: BTreeMap<(u32, u32), i64>,
}

impl LinkCounters {
    pub(super) fn read(&mut self, gpu: &Device, links: u32) -> Readings {
        let mut readings = self.sum(gpu, &TOTALS, 1);
        if links > 0 {
            readings =
                self.sum(gpu, &NVLINK_5, links).or(&self.sum(gpu, &NVLINK_4, links)).or(&readings);
            let rates = each_link(gpu, NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_BER, links);
            readings[Metric::LinkBer] =
                rates.into_iter().flatten().filter_map(bit_error_rate).max();
        }
        readings
    }

    fn sum(&mut self, gpu: &Device, fields: &[(Metric, u32)], links: u32) -> Readings {
        let (mut sums, mut has_answered) = (Readings::default(), false);
        for &(metric, id) in fields {
            for (link, count) in (0..).zip(each_link(gpu, id, links)) {
                if let Some(count) = count.filter(|count| metric.plausible_range().contains(count))
                {
                    self.counts.insert((id, link), count);
                    has_answered = true;
                }
            }
            for (_, count) in self.counts.range((id, 0)..(id, links)) {
                sums[metric] = Some(sums[metric].unwrap_or(0).saturating_add(*count));
            }
        }
        if has_answered { sums } else { Readings::default() }
    }
}

fn each_link(gpu: &Device, id: u32, links: u32) -> Vec<Option<i64>> {
    raw::scoped_fields(gpu, &Vec::from_iter((0..links).map(|link| (id, link))))
}

/// Converts NVML's form, in which bits 8 to 11 are a factor and bits 0 to 7 a negative power of ten.
fn bit_error_rate(packed: i64) -> Option<i64> {
    let rate = (packed >> 8 & 0xf) as f64 / 10_f64.powi((packed & 0xff) as i32);
    (packed >= 0 && rate <= 1.0).then(|| Metric::LinkBer.from_unit(rate))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_link_without_errors_has_a_rate_of_zero() {
        assert_eq!([15 << 8 | 255, 15 << 8 | 238, 0].map(bit_error_rate), [Some(0); 3]);
        assert_eq!(bit_error_rate(3 << 8 | 12), Some(3000));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_answer_gives_a_plausible_rate_or_none(packed: i64) {
            let range = Metric::LinkBer.plausible_range();
            prop_assert!(bit_error_rate(packed).is_none_or(|rate| range.contains(&rate)));
        }
    }
}
