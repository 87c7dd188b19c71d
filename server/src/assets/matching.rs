//! Finds the cards or nodes that each row means, and refuses keys that a spreadsheet has damaged.

use std::collections::HashMap;

use gpuinv_model::names::NodeNames;
use gpuinv_proto::v1::{AssetList, AssetRow};

use super::refuse_row;
use crate::{error::RequestError, state::Ledger};

const AS_TEXT: &str = "format the column as text, and enter its serials again";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Asset<'a> {
    Card(u64),
    Node(&'a str),
}

/// What each row means. The GPUs of a board share a serial, and so can the nodes of a chassis.
pub(super) fn match_rows<'a>(
    ledger: &'a Ledger,
    list: &AssetList,
) -> Result<Vec<Vec<Asset<'a>>>, RequestError> {
    let index = Index::new(ledger);
    let (mut rows_by_key, mut rows_by_asset) = (HashMap::new(), HashMap::new());
    let mut matches = Vec::with_capacity(list.rows.len());
    for row in &list.rows {
        let assets = index.find(row, list.lists_nodes)?;
        if assets.is_empty() {
            index.check_unknown(row)?;
        }
        let same_key = rows_by_key.insert(row.key.to_lowercase(), row.number);
        let same_asset = || assets.iter().find_map(|&it| rows_by_asset.insert(it, row.number));
        if let Some(first) = same_key.or_else(same_asset) {
            return Err(refuse_row(row, &format!("is listed twice, first in row {first}")));
        }
        matches.push(assets);
    }
    Ok(matches)
}

pub(super) struct Index<'a> {
    ledger: &'a Ledger,
    names: NodeNames<'a>,
    /// By chassis serial in lower case.
    chassis: HashMap<String, Vec<Asset<'a>>>,
    /// The serials that begin with a zero, by what is left without their zeros.
    zero_led: HashMap<&'a str, &'a str>,
}

impl<'a> Index<'a> {
    pub(super) fn new(ledger: &'a Ledger) -> Self {
        let of_nodes = || {
            let nodes = ledger.nodes();
            nodes.filter_map(|(name, node)| Some((name, node.facts.chassis_serial.as_deref()?)))
        };
        let mut chassis = HashMap::<_, Vec<_>>::new();
        for (name, serial) in of_nodes() {
            chassis.entry(serial.to_lowercase()).or_default().push(Asset::Node(name));
        }
        let of_cards = ledger.cards().filter_map(|card| card.serial.as_deref());
        let zero_led = of_cards
            .chain(of_nodes().map(|(_, serial)| serial))
            .filter_map(|serial| Some((without_leading_zeros(serial)?, serial)))
            .collect();
        Self { ledger, names: ledger.node_names(), chassis, zero_led }
    }

    /// Whether a card or node has arrived that a waiting row with this key was applied to.
    pub(super) fn knows(&self, key: &str) -> bool {
        self.ledger.cards_named(key).next().is_some()
            || !self.names.candidates(key).is_empty()
            || self.chassis.contains_key(key)
            || self.zero_led.contains_key(key)
    }

    fn find(&self, row: &AssetRow, lists_nodes: bool) -> Result<Vec<Asset<'a>>, RequestError> {
        let cards = self.ledger.cards_named(&row.key).map(|card| Asset::Card(card.id));
        let cards = Vec::from_iter(cards);
        if !cards.is_empty() && !lists_nodes {
            return Ok(cards);
        }
        match self.names.candidates(&row.key)[..] {
            [] => Ok(self.chassis.get(&row.key.to_lowercase()).cloned().unwrap_or_default()),
            [name] => Ok(vec![Asset::Node(name)]),
            [one, other, ..] => Err(refuse_row(row, &format!("could be {one} or {other}"))),
        }
    }

    /// A damaged key must not pass for a card that has yet to arrive.
    fn check_unknown(&self, row: &AssetRow) -> Result<(), RequestError> {
        let why = if is_scientific(&row.key) {
            format!("is a serial that a spreadsheet has rounded to scientific notation; {AS_TEXT}")
        } else if is_formatted_number(&row.key) {
            format!("is a serial that a spreadsheet has formatted as a number; {AS_TEXT}")
        } else if let Some(serial) = self.zero_led.get(row.key.as_str()) {
            format!("is the serial {serial} without its leading zero; {AS_TEXT}")
        } else if row.key.contains([',', ';', '[']) {
            "is no single serial, UUID or node's name; give each a row".to_owned()
        } else {
            return Ok(());
        };
        Err(refuse_row(row, &why))
    }
}

/// What a spreadsheet makes of a serial of digits that begins with a zero. `None` for any other.
pub(super) fn without_leading_zeros(serial: &str) -> Option<&str> {
    (serial.starts_with('0') && is_digits(serial)).then(|| serial.trim_start_matches('0'))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// As `1.32E+12`, `1,32E12` or `1E+12`. `1E12` could be a real serial.
fn is_scientific(key: &str) -> bool {
    let Some((mantissa, exponent)) = key.split_once(['E', 'e']) else { return false };
    mantissa.split(['.', ',']).all(is_digits)
        && is_digits(exponent.trim_start_matches('+'))
        && key.contains(['.', ',', '+'])
}

/// As `1,320,000,000,001` or `1320000000001.00`. A node may be named by its IP address.
fn is_formatted_number(key: &str) -> bool {
    !is_digits(key)
        && key.split(['.', ',', ' ', '\'', '’']).all(is_digits)
        && key.parse::<std::net::Ipv4Addr>().is_err()
}
