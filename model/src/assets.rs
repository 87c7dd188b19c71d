//! What the command line and the server agree on about asset lists.

/// The most rows in a list, and the most that may wait for their cards.
pub const MAX_ROWS: usize = 200_000;

/// What a column says about where a card or node is. An audit compares only these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Node,
    Pci,
    Chassis,
    /// The node's label of the column's name.
    NodeLabel,
}

/// A header's letters and digits in lower case, so that `Host name` and `hostname` are one.
pub fn bare_name(header: &str) -> String {
    header.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub fn place(column: &str) -> Option<Place> {
    match bare_name(column).as_str() {
        "node" | "nodename" | "host" | "hostname" | "server" => Some(Place::Node),
        "pci" | "pciaddress" | "pcibusid" | "busid" | "slot" => Some(Place::Pci),
        "chassisserial" | "chassisserialnumber" | "servicetag" => Some(Place::Chassis),
        "rack" | "room" | "site" | "location" => Some(Place::NodeLabel),
        _ => None,
    }
}
