//! The OpenCL source: the agent's side of one short-lived probe for each driver.

mod child;
pub(crate) mod icd;
pub(crate) mod properties;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

pub(crate) use child::{list_platforms, serve};
use futures_util::future::join_all;
use icd::Icd;

use crate::{
    observations::{OpenclPlatform, Outcome, Status},
    probe::Probe,
};

pub(crate) const ROLE: &str = "opencl";

pub(crate) type Listing = Outcome<Vec<OpenclPlatform>>;

pub(crate) struct OpenclSource {
    time_limit: Duration,
    drivers: BTreeMap<Icd, (Probe, Option<Listing>)>,
}

impl OpenclSource {
    pub(crate) fn new(time_limit: Duration) -> Self {
        Self { time_limit, drivers: BTreeMap::new() }
    }

    /// Makes the next read ask every driver again.
    pub(crate) fn invalidate(&mut self) {
        self.drivers.values_mut().for_each(|(_, listing)| *listing = None);
    }

    /// Waits until no child has a device open. Returns false if one is stuck in a driver.
    pub(crate) async fn release(&mut self) -> bool {
        let probes = self.drivers.values_mut().map(|(probe, _)| probe.has_ended());
        join_all(probes).await.into_iter().all(|ended| ended)
    }

    /// Asks each driver that has no listing yet or that failed, and returns the listings of all
    /// drivers.
    pub(crate) async fn read(&mut self) -> Listing {
        let start = Instant::now();
        let icds = icd::installed();
        self.drivers.retain(|icd, _| icds.contains(icd));
        for icd in &icds {
            self.drivers
                .entry(icd.clone())
                .or_insert_with(|| (icd.probe(ROLE, self.time_limit), None));
        }
        let unanswered = self.drivers.iter_mut().filter(|(_, (_, listing))| {
            listing.as_ref().is_none_or(|listing| listing.status.is_failure())
        });
        join_all(unanswered.map(|(icd, (probe, listing))| async move {
            let answer = probe.ask(&()).await;
            probe.close();
            *listing = Some(answer.unwrap_or_else(|error| error.outcome(&icd.to_string())));
        }))
        .await;
        let excess = icd::excess().map(|reason| Listing::without_answer(Status::Failed, reason));
        let listings =
            icds.iter().filter_map(|icd| self.drivers.get(icd)?.1.as_ref()).chain(&excess);
        combine(listings, icd::unregistered_nvidia_hint(&icds)).timed_from(start)
    }
}

/// Merges the listings. If one driver failed, the source has failed, but the other drivers' devices
/// are kept.
fn combine<'a>(listings: impl Iterator<Item = &'a Listing>, hint: Option<String>) -> Listing {
    let mut all = Listing::default();
    let mut reasons = Vec::new();
    for listing in listings {
        if !all.status.is_failure() && listing.status != Status::Absent {
            all.status = listing.status;
        }
        if let Some(reason) = &listing.reason
            && !reasons.contains(reason)
        {
            reasons.push(reason.clone());
        }
        all.found.extend(listing.found.iter().cloned());
    }
    reasons.extend(hint);
    Outcome { reason: Some(reasons.join("; ")).filter(|text| !text.is_empty()), ..all }
}
