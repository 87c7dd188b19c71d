//! Where something happened.

/// `NODE/PCI` or `NODE`, which is also a target.
pub(super) fn place(node: &str, pci: Option<&str>) -> String {
    match pci {
        Some(pci) => format!("{node}/{pci}"),
        None => node.to_owned(),
    }
}
