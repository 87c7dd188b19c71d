//! Turns the ledger's versions into changes of a filtered list of GPUs.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_proto::v1::{Gpu, Subject, WatchResponse};

use super::{Catalogue, Filter, Row, touched::touched_nodes};
use crate::state::{Fleet, Ledger, record::Version};

/// A filter that reads the ledger alone, so that its list changes only with a revision.
pub(crate) struct Watched(Filter);

impl Watched {
    pub(crate) fn new(ledger: &Ledger, filter: &str) -> Result<Self, String> {
        Filter::parse(filter, Catalogue { ledger, subject: Subject::Gpus, ledger_only: true })
            .map(Self)
    }

    /// The GPUs that match. `fleet` must have no live state.
    pub(crate) fn list(&self, fleet: &Fleet) -> impl Iterator<Item = Gpu> {
        let gpus = fleet.ledger.nodes().flat_map(|(name, _)| self.gpus(fleet, name));
        gpus.filter_map(|(gpu, matches)| matches.then_some(gpu))
    }

    /// Applies one revision, and gives what that changed in the list, node by node.
    pub(crate) fn advance(
        &self,
        ledger: &mut Ledger,
        revision: u64,
        versions: Vec<Version>,
    ) -> impl Iterator<Item = WatchResponse> + use<'_> {
        let before = Fleet::ledger_only(ledger.clone());
        let mut nodes = BTreeSet::new();
        for version in versions {
            nodes.extend(version.record.iter().flat_map(|record| touched_nodes(ledger, record)));
            ledger.apply(version);
        }
        ledger.revision = revision;
        let after = Fleet::ledger_only(ledger.clone());
        nodes.into_iter().map(move |node| self.compare(&before, &after, &node))
    }

    fn compare(&self, before: &Fleet, after: &Fleet, node: &str) -> WatchResponse {
        let mut response = WatchResponse::default();
        let slot = |gpu: &Gpu| gpu.facts.as_ref().map(|facts| facts.slot.clone());
        let listed = self.gpus(before, node).into_iter().filter(|(_, matches)| *matches);
        let mut listed: BTreeMap<_, _> = listed.map(|(gpu, _)| (slot(&gpu), gpu)).collect();
        for (gpu, matches) in self.gpus(after, node) {
            match (listed.remove(&slot(&gpu)), matches) {
                (Some(_), false) => response.removed.push(gpu),
                (old, true) if old.as_ref() != Some(&gpu) => response.updated.push(gpu),
                _ => {}
            }
        }
        response.removed.extend(listed.into_values());
        response
    }

    /// Each GPU of a node, and whether it matches.
    fn gpus(&self, fleet: &Fleet, node: &str) -> Vec<(Gpu, bool)> {
        let Some(node) = fleet.view(node, 0) else { return Vec::new() };
        let node_row = node.row();
        let row = Row::new(&fleet.ledger, &node_row);
        node.slots()
            .map(|slot| {
                (
                    node.gpu_message(slot),
                    self.0.matches(Row { gpu: Some(&node.gpu_row(slot)), ..row }),
                )
            })
            .collect()
    }
}
