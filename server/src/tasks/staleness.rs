//! Records the nodes that have gone stale, and removes from them the cards that are now in other nodes.

use crate::{
    ingest::{location, staleness},
    state::Draft,
};

pub(super) fn run(draft: &mut Draft) {
    staleness::record_stale_nodes(draft);
    location::drop_departed(draft);
}
