//! Interprets the kernel's texts about InfiniBand and RoCE ports.

use gpuinv_model::limits::PORTS_PER_NODE;
use gpuinv_proto::v1::{NetworkPort, PortState};

use super::clean;
use crate::observations::{RdmaPort, Sysfs};

/// Far more than any port carries.
const MAX_RATE_MBPS: f64 = 100e6;

pub(super) fn list(sysfs: &Sysfs) -> Vec<NetworkPort> {
    sysfs.ports.iter().filter_map(describe).take(PORTS_PER_NODE).collect()
}

fn describe(seen: &RdmaPort) -> Option<NetworkPort> {
    let state = seen.state();
    // A port without a link shows a default rate.
    let has_link = !matches!(state, PortState::Down | PortState::Unspecified);
    Some(NetworkPort {
        device: clean::text(Some(&seen.device))?,
        port: seen.port,
        pci: seen.pci?.to_string(),
        state: state.into(),
        physical_state: clean::text(seen.numbered("phys_state").map(|(_, word)| word)),
        rate_mbps: seen.file("rate").filter(|_| has_link).and_then(rate_mbps),
        link_layer: clean::text(seen.file("link_layer")),
        interface: clean::text(seen.interface.as_ref()),
    })
}

/// Reads a text such as `2.5 Gb/sec (1X SDR)`.
fn rate_mbps(text: &str) -> Option<u32> {
    let mbps = text.split_once("Gb/sec")?.0.trim().parse::<f64>().ok()? * 1000.0;
    (1.0..=MAX_RATE_MBPS).contains(&mbps).then_some(mbps.round() as u32)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_rate_is_read_exactly(halves in 1..10_000_u32) {
            let text = format!("{} Gb/sec (4X NDR)", f64::from(halves) / 2.0);
            prop_assert_eq!(rate_mbps(&text), Some(halves * 500));
        }

        #[test]
        fn any_text_gives_a_plausible_rate_or_none(text in "(-?[0-9.e]{0,12}|NaN|inf|.{0,9}) Gb/sec") {
            prop_assert!(rate_mbps(&text).is_none_or(|mbps| (1..=100_000_000).contains(&mbps)));
        }
    }
}
