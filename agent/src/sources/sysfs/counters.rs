//! A GPU's error counters in sysfs: PCIe AER for every maker, and amdgpu's RAS and replay counts.

use std::path::{Path, PathBuf};

use gpuinv_model::{Metric, PciAddress, Readings};

use super::devices_folder;
use crate::{
    observations::{
        BAD_PAGES_FILE, Sysfs,
        link::{self, LinkLocation},
    },
    sources::small_files::{list, read, try_read},
};

/// A metric, its file, and the word before the file's total.
const AER: [(Metric, &str, &str); 3] = [
    (Metric::AerCorrected, "aer_dev_correctable", "TOTAL_ERR_COR"),
    (Metric::AerNonfatal, "aer_dev_nonfatal", "TOTAL_ERR_NONFATAL"),
    (Metric::AerFatal, "aer_dev_fatal", "TOTAL_ERR_FATAL"),
];

/// One part of a metric's sum.
struct Counter {
    metric: Metric,
    /// The word before the number. Empty if the file holds only the number.
    key: &'static str,
    /// It stands in for a read that fails, or the sum would seem to rise at the next good one.
    last: Option<i64>,
}

pub(crate) struct Counters {
    /// A file is read once for all its counters, since a read may ask the card's firmware.
    files: Vec<(PathBuf, Vec<Counter>)>,
    /// amdgpu's list of bad pages, and its text in the facts.
    bad_pages: Option<(PathBuf, String)>,
}

impl Counters {
    pub(super) fn find(root: &Path, sysfs: &Sysfs, address: PciAddress) -> Self {
        let folder_of = |name: &str| devices_folder(root).join(name);
        let gpu = folder_of(&address.to_string());
        let mut files = Vec::new();
        let mut add = |path: PathBuf, counters: &[(Metric, &'static str)]| {
            let counter = |&(metric, key)| Counter { metric, key, last: None };
            if path.exists() {
                files.push((path, counters.iter().map(counter).collect()));
            }
        };
        for device in own_bridges(sysfs, address).map(folder_of).chain([gpu.clone()]) {
            for (metric, file, key) in AER {
                add(device.join(file), &[(metric, key)]);
            }
        }
        add(gpu.join("pcie_replay_count"), &[(Metric::PcieReplays, "")]);
        // `xgmi_error` is not read, because that would clear it for other tools.
        for name in list(gpu.join("ras")) {
            let (corrected, uncorrected) = match name.strip_suffix("_err_count") {
                Some("xgmi_wafl") => (Metric::LinkErrors, Metric::LinkFailures),
                Some(_) => (Metric::EccCorrected, Metric::EccUncorrected),
                None => continue,
            };
            add(gpu.join("ras").join(name), &[(corrected, "ce:"), (uncorrected, "ue:")]);
        }
        let listed = sysfs.devices.get(&address).and_then(|device| device.file(BAD_PAGES_FILE));
        Self { files, bad_pages: listed.map(|text| (gpu.join(BAD_PAGES_FILE), text.to_owned())) }
    }

    /// A metric is unknown if none of its files answers.
    pub(crate) fn read(&mut self) -> Readings {
        let (mut sums, mut answered) = (Readings::default(), Vec::new());
        for (path, counters) in &mut self.files {
            let text = read(path).unwrap_or_default();
            for Counter { metric, key, last } in counters {
                if let Some(count) = number_after(&text, key)
                    .filter(|count| metric.plausible_range().contains(count))
                {
                    *last = Some(count);
                    answered.push(*metric);
                }
                sums[*metric] = Some(sums[*metric].unwrap_or(0).saturating_add(last.unwrap_or(0)));
            }
        }
        sums.known().filter(|(metric, _)| answered.contains(metric)).collect()
    }

    /// Whether the list of bad pages differs from the one in the facts.
    pub(crate) fn has_new_bad_pages(&self) -> bool {
        self.bad_pages.iter().any(|(path, known)| try_read(path).is_ok_and(|text| text != *known))
    }
}

/// The bridges on a GPU's own link: the port of its slot, and those of a switch on the card.
fn own_bridges(sysfs: &Sysfs, address: PciAddress) -> impl Iterator<Item = &str> {
    let count = match link::locate(sysfs, address) {
        Some(LinkLocation::CardSwitch(_)) => 3,
        _ => 1,
    };
    let path = sysfs.devices.get(&address).map_or(&[][..], |gpu| &gpu.path);
    path.iter().rev().take(count).map(String::as_str)
}

fn number_after(text: &str, key: &str) -> Option<i64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn only_the_line_with_the_key_counts(count in 0..i64::MAX, noise in "[^Tu]{0,40}") {
            let text = format!("RxErr 7\n{noise}\nTOTAL_ERR_COR {count}\nue: {count}\nce: 1");
            prop_assert_eq!(number_after(&text, "TOTAL_ERR_COR"), Some(count));
            prop_assert_eq!(number_after(&text, "ue:"), Some(count));
            prop_assert_eq!(number_after(&text, "TOTAL_ERR_FATAL"), None);
        }
    }
}
