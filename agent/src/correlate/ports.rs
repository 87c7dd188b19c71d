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
    let file = |name| seen.files.get(name).map(String::as_str);
    let state = match file("state").and_then(numbered).map(|(number, _)| number) {
        _ if matches!(file("operstate"), Some("down" | "lowerlayerdown")) => PortState::Down,
        Some(1) => PortState::Down,
        Some(2) => PortState::Init,
        Some(3) => PortState::Armed,
        // 5 is an active port whose link is being trained again.
        Some(4 | 5) => PortState::Active,
        _ => PortState::Unspecified,
    };
    // A port without a link shows a default rate.
    let has_link = !matches!(state, PortState::Down | PortState::Unspecified);
    Some(NetworkPort {
        device: clean::text(Some(&seen.device))?,
        port: seen.port,
        pci: seen.pci?.to_string(),
        state: state.into(),
        physical_state: clean::text(file("phys_state").and_then(numbered).map(|(_, word)| word)),
        rate_mbps: file("rate").filter(|_| has_link).and_then(rate_mbps),
        link_layer: clean::text(file("link_layer")),
        interface: clean::text(seen.interface.as_ref()),
    })
}

/// Splits a text such as `4: ACTIVE`.
fn numbered(text: &str) -> Option<(u32, &str)> {
    let (number, word) = text.split_once(':')?;
    Some((number.trim().parse().ok()?, word))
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
