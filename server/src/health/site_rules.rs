//! The rules that administrators have added. Each is a filter that must match for a while.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use gpuinv_model::time;
use gpuinv_proto::v1::SiteRule;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Context, Detection, Flags, Problem, Subject};
use crate::{
    query::{Catalogue, Filter, Row},
    state::{Ledger, record::Slot, view::NodeView},
};

const ACTION: &str = "`gpuinv rule list` says who added this rule.";
/// A rule on one of these would see its own finding, and so never end.
const FIELDS_FROM_FINDINGS: [&str; 4] = ["health", "available", "obstacles", "gpus_available"];

/// Since when, in steady time, each rule has matched each node or GPU.
///
/// They are only in memory, since a filter on samples may begin and end to match at every tick. A
/// restart begins the waits again, and leaves open findings open.
#[derive(Default)]
pub(crate) struct Timers(Mutex<HashMap<u64, i64>>);

/// One assessment's use of the site's rules.
pub(super) struct SiteRules<'a> {
    rules: Vec<(&'a SiteRule, Filter)>,
    timers: MutexGuard<'a, HashMap<u64, i64>>,
    /// The timers that still run.
    running: HashMap<u64, i64>,
    steady_ms: i64,
}

pub(crate) fn parse_site_filter(ledger: &Ledger, text: &str) -> Result<Filter, String> {
    let filter = Filter::parse(text, Catalogue::of_gpus(ledger))?;
    if filter.is_empty() {
        return Err("a rule needs a filter, as in --where 'temp > 85'".to_owned());
    }
    if filter.uses_field(|field| FIELDS_FROM_FINDINGS.contains(&field.column.name.as_str())) {
        let fields = FIELDS_FROM_FINDINGS.join(", ");
        return Err(format!("a rule cannot use the fields that its own findings change: {fields}"));
    }
    Ok(filter)
}

impl<'a> SiteRules<'a> {
    pub(super) fn begin(ledger: &'a Ledger, timers: &'a Timers, steady_ms: i64) -> Self {
        // A filter was valid when it was added, and fields are never removed.
        let parse =
            |rule: &'a SiteRule| Some((rule, parse_site_filter(ledger, &rule.filter).ok()?));
        Self {
            rules: ledger.site_rules().filter_map(parse).collect(),
            timers: timers.0.lock().unwrap_or_else(PoisonError::into_inner),
            running: HashMap::new(),
            steady_ms,
        }
    }

    pub(super) fn run(&mut self, Context { node, now_ms, .. }: Context<'a>) -> Vec<Detection<'a>> {
        let mut detections = Vec::new();
        for (rule, slot) in self.matches(node) {
            let key = format!("{}/{}/{}", rule.name, node.name, slot.map_or(0, |slot| slot.card));
            let key = xxh3_64_with_seed(key.as_bytes(), rule.since_ms as u64);
            let began_ms = self.timers.get(&key).copied().unwrap_or(self.steady_ms);
            self.running.insert(key, began_ms);
            let since_ms = now_ms - (self.steady_ms - began_ms);
            let evidence = match rule.for_ms {
                0 => rule.filter.clone(),
                for_ms => format!("{}, for {}", rule.filter, time::rounded(for_ms)),
            };
            let problem = Problem {
                severity: Some(rule.severity()),
                opens_ms: Some(since_ms.saturating_add(rule.for_ms)),
                action: Some(ACTION),
                ..Problem::new(since_ms, format!("the rule {} matches", rule.name), evidence)
            };
            let flags =
                Flags { affects_gpus: slot.is_none(), warns_while_stale: true, ..Flags::NONE };
            let subject = slot.map_or(Subject::Node, Subject::Gpu);
            detections.push(Detection { rule: &rule.name, flags, subject, problem });
        }
        detections
    }

    /// Each rule that matches, with its GPU unless it judges nodes.
    fn matches(&self, node: NodeView<'a>) -> Vec<(&'a SiteRule, Option<&'a Slot>)> {
        let mut matches = Vec::new();
        if self.rules.is_empty() {
            return matches;
        }
        let node_row = node.row();
        let gpus = node.slots().map(|slot| Some((slot, node.gpu_row(slot))));
        for gpu in [None].into_iter().chain(gpus) {
            let (slot, gpu_row) = gpu.unzip();
            let row = Row { gpu: gpu_row.as_ref(), ..Row::new(node.ledger(), &node_row) };
            for (rule, filter) in &self.rules {
                if filter.looks_at_gpus() == slot.is_some()
                    && filter.evaluate(row).unwrap_or_else(|| outlasts_silence(node, rule, slot))
                {
                    matches.push((*rule, slot));
                }
            }
        }
        matches
    }

    pub(super) fn finish(mut self) {
        *self.timers = self.running;
    }
}

/// Whether the rule has an open finding on a GPU whose values are unknown because it is not read.
fn outlasts_silence(node: NodeView, rule: &SiteRule, slot: Option<&Slot>) -> bool {
    let is_unread = |slot: &&Slot| {
        let sensors = node.derived(slot).and_then(|derived| derived.failing_sensors.current);
        node.stale || node.is_silent(slot) || sensors.is_some_and(|failing| failing.value != 0)
    };
    let Some(slot) = slot.filter(is_unread) else { return false };
    let mut open = node.state.findings.iter().filter(|record| !record.closed);
    open.any(|record| record.identity() == (&rule.name, Some(slot.card), ""))
}
