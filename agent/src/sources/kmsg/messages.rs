//! The wordings in which drivers log GPU faults.

use gpuinv_model::PciAddress;
use gpuinv_proto::v1::FaultKind;

use crate::observations::FaultOrigin::{self, Log, LogWithoutCode};

const FELL_OFF_THE_BUS: u32 = 79;

pub(super) struct Logged<'a> {
    pub kind: FaultKind,
    pub code: u32,
    pub pci: PciAddress,
    pub message: &'a str,
    pub origin: FaultOrigin,
}

pub(super) fn parse(text: &str) -> Option<Logged<'_>> {
    parse_xid(text).or_else(|| parse_lost_gpu(text)).or_else(|| parse_device_message(text))
}

/// `NVRM: Xid (PCI:0000:9b:00): 119, …` or `nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, …`.
fn parse_xid(text: &str) -> Option<Logged<'_>> {
    let (prefix, rest) = text.split_once("Xid (")?;
    let kind = match prefix {
        _ if prefix.ends_with("NVRM: ") => FaultKind::Xid,
        _ if prefix.ends_with(": S") && prefix.contains("nvidia-nvswitch") => FaultKind::Sxid,
        _ => return None,
    };
    let (address, rest) = rest.split_once("): ")?;
    // Under MIG the address is followed by the instance, as in `GPU-I:01`.
    let pci = address.split(' ').next()?.parse().ok()?;
    let (code, message) = rest.split_once(',').unwrap_or((rest, ""));
    Some(Logged { kind, code: code.trim().parse().ok()?, pci, message, origin: Log })
}

/// `NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.`, which can come without its Xid. A driver
/// that finds the GPU gone as it starts writes `NVRM: The NVIDIA GPU 0000:18:00.0` and more lines.
fn parse_lost_gpu(text: &str) -> Option<Logged<'_>> {
    let text = text.split_once("NVRM: ").filter(|_| text.contains("fallen off the bus"))?.1;
    let (address, message) = match text.strip_prefix("The NVIDIA GPU ") {
        Some(rest) => (rest.split(['\\', '\n', ' ']).next()?, text),
        None => text.strip_prefix("GPU ")?.split_once(": ")?,
    };
    let pci = address.parse().ok()?;
    Some(Logged {
        kind: FaultKind::Xid,
        code: FELL_OFF_THE_BUS,
        pci,
        message,
        origin: LogWithoutCode,
    })
}

/// `DRIVER ADDRESS: MESSAGE`, as the kernel logs for any PCI device.
fn parse_device_message(text: &str) -> Option<Logged<'_>> {
    let (device, message) = text.split_once(": ")?;
    let mut words = device.rsplit(' ');
    let pci = words.next()?.parse().ok()?;
    let (kind, origin) = classify(words.next()?, message)?;
    Some(Logged { kind, code: 0, pci, message, origin })
}

fn classify(driver: &str, message: &str) -> Option<(FaultKind, FaultOrigin)> {
    let has = |phrase| message.contains(phrase);
    let word_after =
        |start, end| message.split_once(start)?.1.split_once(end)?.1.split([' ', ',', '!']).next();
    let reset = word_after("GPU reset(", ") ");
    Some(match driver {
        "amdgpu" if reset == Some("succeeded") => (FaultKind::Reset, Log),
        "amdgpu" if reset == Some("failed") => (FaultKind::ResetFailed, Log),
        "amdgpu" if word_after("ring ", " ") == Some("timeout") => (FaultKind::Hang, Log),
        "i915" if has("GPU HANG: ") => (FaultKind::Hang, Log),
        "i915" if has("Failed to reset chip") => (FaultKind::ResetFailed, Log),
        "xe" if has("Xe has declared device ") && has(" as wedged") => (FaultKind::Wedged, Log),
        "amdgpu" | "i915" | "xe" if has("device wedged, but ") => {
            (FaultKind::Reset, LogWithoutCode)
        }
        "amdgpu" | "i915" | "xe" if has("device wedged, needs recovery") => {
            (FaultKind::Wedged, LogWithoutCode)
        }
        _ if has("AER: device recovery failed") || has("AER: Device recovery failed") => {
            (FaultKind::PcieUnrecovered, Log)
        }
        _ if has("AER: can't recover") => (FaultKind::PcieUnrecovered, LogWithoutCode),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The driver, the message, and what they mean.
    const WORDINGS: &[(&str, &str, Option<FaultKind>)] = &[
        ("amdgpu", "amdgpu: GPU reset(2) failed", Some(FaultKind::ResetFailed)),
        ("amdgpu", "GPU reset(2) failed with error -62", Some(FaultKind::ResetFailed)),
        ("amdgpu", "amdgpu: GPU reset(12) succeeded!", Some(FaultKind::Reset)),
        ("amdgpu", "[drm] device wedged, but recovered through reset", Some(FaultKind::Reset)),
        ("amdgpu", "amdgpu: ring gfx_0.0.0 timeout, signaled seq=5", Some(FaultKind::Hang)),
        ("amdgpu", "amdgpu: GPU reset begin!", None),
        ("amdgpu", "amdgpu: ring gfx_0.0.0 uses VM inv eng 0 on hub 0", None),
        ("amdgpu", "amdgpu: Fence fallback timer expired on ring sdma0", None),
        ("i915", "[drm] GPU HANG: ecode 12:1:85dffffb, in game [7]", Some(FaultKind::Hang)),
        ("i915", "[drm] *ERROR* GT0: Failed to reset chip", Some(FaultKind::ResetFailed)),
        (
            "xe",
            "[drm] *ERROR* CRITICAL: Xe has declared device 0000:36:00.0 as wedged.",
            Some(FaultKind::Wedged),
        ),
        ("xe", "[drm] device wedged, needs recovery", Some(FaultKind::Wedged)),
        (
            "nvidia",
            "AER: can't recover (no error_detected callback)",
            Some(FaultKind::PcieUnrecovered),
        ),
        ("pcieport", "AER: device recovery failed", Some(FaultKind::PcieUnrecovered)),
        ("pcieport", "AER: device recovery successful", None),
        ("pcieport", "AER: Corrected error message received from 0000:37:00.0", None),
        ("ixgbe", "ring 3 timeout", None),
    ];

    #[test]
    fn each_wording_has_its_kind() {
        for &(driver, message, kind) in WORDINGS {
            let text = format!("[ 12.5] {driver} 0000:36:00.0: {message}");
            assert_eq!(parse(&text).map(|logged| logged.kind), kind, "{text}");
        }
    }

    #[test]
    fn a_gpu_that_is_gone_when_the_driver_starts_is_xid_79() {
        for end in ["\\x0a", "\n"] {
            let text = format!(
                "NVRM: The NVIDIA GPU 0000:36:00.0{end}NVRM: (PCI ID: 10de:2330) installed in this system has{end}NVRM: fallen off the bus"
            );
            let logged = parse(&text).unwrap();
            assert_eq!((logged.code, &*logged.pci.to_string()), (79, "0000:36:00.0"));
            assert!(parse(&text.replace("fallen off the bus", "no power")).is_none());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_damaged_message_never_changes_the_address(
            row in 0..WORDINGS.len(),
            length in 0..80_usize,
            noise in ".{0,20}",
        ) {
            let (driver, message, _) = WORDINGS[row];
            let text = format!("{driver} 0000:41:00.0: {}{noise}", &message[..length.min(message.len())]);
            prop_assert!(parse(&text).is_none_or(|logged| logged.pci.bus == 0x41));
        }
    }
}
