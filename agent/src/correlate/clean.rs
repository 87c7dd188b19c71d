//! Filters out the placeholders that drivers return when they have no value.

use gpuinv_model::{limits::TEXT_BYTES, text::truncate};

const PLACEHOLDERS: [&str; 7] = [
    "n/a",
    "[n/a]",
    "unknown",
    "none",
    "to be filled by o.e.m.",
    "default string",
    "system product name",
];

/// Trims a text and cuts it to the limit. `None` if it is empty or a placeholder.
pub(super) fn text(raw: Option<impl AsRef<str>>) -> Option<String> {
    let raw = raw?;
    let text = raw.as_ref().trim_matches(|c: char| c.is_whitespace() || c == '\0');
    let placeholder = PLACEHOLDERS.iter().any(|placeholder| text.eq_ignore_ascii_case(placeholder));
    (!text.is_empty() && !placeholder).then(|| truncate(text, TEXT_BYTES).to_owned())
}

/// Cleans a serial or UUID. All zeros or all `f` is a placeholder, which would merge unrelated
/// cards.
pub(crate) fn identifier(raw: Option<impl AsRef<str>>) -> Option<String> {
    text(raw).filter(|id| {
        let digits = ["GPU-", "MIG-", "0x"]
            .iter()
            .fold(id.as_str(), |id, prefix| id.trim_start_matches(prefix));
        let all =
            |filler: char| digits.chars().all(|c| c == '-' || c.eq_ignore_ascii_case(&filler));
        !all('0') && !all('f')
    })
}

/// Cleans a machine's serial. Firmware that was never given one has a placeholder of its own.
pub(crate) fn chassis_serial(raw: &str) -> Option<String> {
    const UNSET: [&str; 7] = [
        "not specified",
        "not applicable",
        "system serial number",
        "chassis serial number",
        "0123456789",
        "123456789",
        "1234567890",
    ];
    identifier(Some(raw)).filter(|id| !UNSET.iter().any(|unset| id.eq_ignore_ascii_case(unset)))
}

/// Whether this is a PCIe Device Serial Number, which the kernel prints as eight bytes with dashes.
pub(crate) fn is_pcie_serial(serial: &str) -> bool {
    serial.len() == 23 && serial.split('-').count() == 8
}

pub(crate) fn uuid(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_absent() {
        for raw in [
            "",
            " ",
            "N/A",
            "0",
            "0000000000000",
            "GPU-00000000-0000-0000-0000-000000000000",
            "ff-ff",
        ] {
            assert_eq!(identifier(Some(raw)), None, "{raw}");
        }
        assert_eq!(identifier(Some("0001\n")).as_deref(), Some("0001"));
    }
}
