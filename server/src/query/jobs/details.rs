//! One job in full: its GPUs, the one that lagged, and what went wrong around it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use gpuinv_model::{
    Column, Table, Value, ValueType,
    fields::{self, Subject},
    text::natural_order,
    time::MINUTE,
};
use gpuinv_proto::v1::{Event, EventKind, Finding, GpuFacts};

use super::{WholeJob, slot_at};
use crate::state::{Fleet, jobs::Share};

/// A fault this long before or after a job may still have to do with it.
pub(crate) const MARGIN: i64 = 10 * MINUTE;
/// A GPU lags if its work or its clock is below this part of the median of its model in the job.
const LAG_RATIO: f64 = 0.9;
/// A smaller difference in utilisation, in points, is noise.
const MIN_LAG_POINTS: f64 = 5.0;

pub(crate) struct JobDetails<'a> {
    fleet: &'a Fleet,
    job: &'a WholeJob,
    devices: Vec<Device<'a>>,
    faults: Vec<Event>,
    /// Each with the time at which it closed.
    findings: Vec<(Finding, Option<i64>)>,
}

/// All of a job's time on one GPU or MIG device.
#[derive(Default)]
struct Device<'a> {
    node: &'a str,
    slot: Option<&'a str>,
    card: u64,
    gpu_instance: Option<u32>,
    facts: Option<&'a GpuFacts>,
    share: Share,
    memory_peak_mib: Option<u32>,
    clock_sum_mhz: f64,
    working_ticks: u64,
}

impl<'a> JobDetails<'a> {
    pub(crate) fn new(fleet: &'a Fleet, job: &'a WholeJob) -> Self {
        let (ledger, mut devices) = (&fleet.ledger, BTreeMap::new());
        for (node, part) in &job.parts {
            for gpu in &part.gpus {
                let device = devices.entry((node, gpu.device())).or_insert_with(|| {
                    let seated = ledger.slots_of(gpu.card).first().map(|slot| &slot.facts);
                    let last_known = || Some(&ledger.card(gpu.card)?.last_known.as_ref()?.facts);
                    Device {
                        node: ledger.present_name(node),
                        slot: slot_at(ledger, gpu.card, node, part.start_ms),
                        card: gpu.card,
                        gpu_instance: gpu.gpu_instance,
                        facts: seated.or_else(last_known),
                        ..Device::default()
                    }
                });
                device.share += gpu.total;
                device.memory_peak_mib = device.memory_peak_mib.max(gpu.memory_peak_mib);
                device.clock_sum_mhz +=
                    f64::from(gpu.working_clock_mhz) * f64::from(gpu.working_ticks);
                device.working_ticks += u64::from(gpu.working_ticks);
            }
        }
        let mut devices = Vec::from_iter(devices.into_values());
        devices.sort_by(|a, b| natural_order(a.node, b.node).then(a.slot.cmp(&b.slot)));
        let mut details = Self { fleet, job, devices, faults: Vec::new(), findings: Vec::new() };
        let nodes = BTreeSet::from_iter(details.devices.iter().map(|device| device.node));
        for node in nodes.into_iter().filter_map(|name| fleet.view(name, 0)) {
            for record in node.state.findings.iter().filter(|record| record.counts()) {
                details.add_finding(record.finding.clone(), None);
            }
        }
        details
    }

    /// The time in which trouble counts as the job's.
    fn window(&self) -> Range<i64> {
        self.job.start_ms - MARGIN..self.job.end_ms.saturating_add(MARGIN)
    }

    /// Takes the faults of the job's nodes, and the findings that have closed there.
    pub(crate) fn add_event(&mut self, event: Event) {
        match (event.kind(), &event.finding) {
            (EventKind::FindingClosed, Some(finding)) => {
                self.add_finding(finding.clone(), Some(event.time_ms));
            }
            (EventKind::Fault, _)
                if self.window().contains(&event.time_ms)
                    && self.held(&event.node, event.card_id).next().is_some() =>
            {
                self.faults.push(event);
            }
            _ => {}
        }
    }

    /// The job's devices in a node that are this card, or any card.
    fn held<'s>(
        &'s self,
        node: &'s str,
        card: Option<u64>,
    ) -> impl Iterator<Item = &'s Device<'s>> {
        let node = self.fleet.ledger.present_name(node);
        let first = self.devices.partition_point(|device| natural_order(device.node, node).is_lt());
        let own = self.devices[first..].iter().take_while(move |device| device.node == node);
        own.filter(move |device| card.is_none_or(|card| card == device.card))
    }

    fn add_finding(&mut self, finding: Finding, closed_ms: Option<i64>) {
        let window = self.window();
        let overlaps =
            finding.since_ms < window.end && closed_ms.is_none_or(|it| it >= window.start);
        let ledger = &self.fleet.ledger;
        // A port that is no longer known may have served any GPU.
        let served = ledger.node(ledger.present_name(&finding.node)).and_then(|node| {
            let (_, port) = node.ports().find(|(port, _)| Some(port.name()) == finding.port)?;
            Some(node.nearest_gpus(port.attachment.as_ref()))
        });
        let is_served = |device: &Device| {
            served
                .as_ref()
                .is_none_or(|slots| slots.iter().any(|it| Some(&*it.facts.slot) == device.slot))
        };
        if overlaps && self.held(&finding.node, finding.card_id).any(is_served) {
            self.findings.push((finding, closed_ms));
        }
    }

    /// The GPU that is furthest behind the others of its model, and how.
    fn laggard(&self) -> Option<(&Device<'a>, String)> {
        let mut by_model = BTreeMap::<_, Vec<_>>::new();
        for device in self.devices.iter().filter(|device| device.gpu_instance.is_none()) {
            by_model.entry(device.facts.map(GpuFacts::model)).or_default().push(device);
        }
        let lags = by_model.values().flat_map(|alike| {
            // GPUs with and without `sm_active` cannot be compared by it.
            let all_have_sm = alike.iter().all(|device| device.share.usage().sm_active.is_some());
            let work = move |device: &Device| {
                let usage = device.share.usage();
                if all_have_sm { usage.sm_active } else { usage.util }
            };
            let by_work =
                lowest(alike, work).filter(|(_, own, usual)| usual - own >= MIN_LAG_POINTS);
            let by_work = by_work.map(|(device, own, usual)| {
                (own / usual, device, format!("it worked {own:.0}%, and the others {usual:.0}%"))
            });
            let by_clock = lowest(alike, Device::clock_mhz).map(|(device, own, usual)| {
                (
                    own / usual,
                    device,
                    format!("it ran at {own:.0} MHz, and the others at {usual:.0}"),
                )
            });
            by_work.into_iter().chain(by_clock)
        });
        let worst = lags.filter(|lag| lag.0 < LAG_RATIO).min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some((worst.1, worst.2))
    }

    pub(crate) fn job(&self, now_ms: i64) -> Table {
        let mut table = fields::table(fields::Job::fields(), [self.job.row(self.fleet, now_ms)]);
        let (device, reason) = self.laggard().unzip();
        let place =
            device.map(|device| format!("{}/{}", device.node, device.slot.unwrap_or_default()));
        table
            .columns
            .extend(["lagging_gpu", "lag_reason"].map(|it| Column::new(it, ValueType::Text)));
        table.rows[0].extend([place.into(), reason.into()]);
        table
    }

    pub(crate) fn cards(&self) -> Table {
        use ValueType::{Address, Bytes, Host, Number, Text};
        let columns = [
            Column::new("node", Host),
            Column::new("pci", Address),
            Column::new("gpu_instance", Number),
            Column::new("uuid", Text),
            Column::new("serial", Text),
            Column::new("model", Text),
            Column::new("gpu_hours", Number),
            Column::new("util", Number).in_unit("%"),
            Column::new("sm_active", Number).in_unit("%"),
            Column::new("sm_clock", Number).in_unit("MHz"),
            Column::new("idle_hours", Number),
            Column::new("memory_peak", Bytes),
            Column::new("energy_kwh", Number).in_unit("kWh"),
        ];
        let row = |device: &Device| {
            let (usage, card) = (device.share.usage(), self.fleet.ledger.card(device.card));
            vec![
                device.node.into(),
                device.slot.into(),
                device.gpu_instance.into(),
                card.map(|card| &card.uuid).into(),
                card.map(|card| &card.serial).into(),
                device.facts.map(|facts| &facts.model).into(),
                usage.gpu_hours.into(),
                usage.util.into(),
                usage.sm_active.into(),
                device.clock_mhz().map(|mhz| mhz.round() as i64).into(),
                usage.idle_hours.into(),
                device.memory_peak_mib.map(|mib| i64::from(mib) << 20).into(),
                usage.energy_kwh.into(),
            ]
        };
        Table { columns: columns.into(), rows: self.devices.iter().map(row).collect() }
    }

    /// Oldest first.
    pub(crate) fn problems(&self) -> Table {
        use ValueType::{Address, Host, Text, Time};
        let columns = [
            ("time", Time),
            ("until", Time),
            ("kind", Text),
            ("node", Host),
            ("pci", Address),
            ("port", Text),
            ("rule", Text),
            ("severity", Text),
            ("summary", Text),
        ];
        let fault = |event: &Event| {
            let row = vec![
                Value::Time(event.time_ms),
                Value::Unknown,
                "fault".into(),
                self.fleet.ledger.present_name(&event.node).into(),
                (&event.pci).into(),
                Value::Unknown,
                Value::Unknown,
                Value::Unknown,
                (&event.summary).into(),
            ];
            (event.time_ms, row)
        };
        let finding = |(finding, closed_ms): &(Finding, Option<i64>)| {
            let row = vec![
                Value::Time(finding.since_ms),
                Value::time(*closed_ms),
                "finding".into(),
                self.fleet.ledger.present_name(&finding.node).into(),
                (&finding.pci).into(),
                (&finding.port).into(),
                (&finding.rule).into(),
                finding.severity().name().into(),
                (&finding.summary).into(),
            ];
            (finding.since_ms, row)
        };
        let mut rows =
            Vec::from_iter(self.faults.iter().map(fault).chain(self.findings.iter().map(finding)));
        rows.sort_by_key(|(time_ms, _)| *time_ms);
        Table {
            columns: columns.map(|(name, value_type)| Column::new(name, value_type)).into(),
            rows: rows.into_iter().map(|(_, row)| row).collect(),
        }
    }
}

impl Device<'_> {
    /// While it worked.
    fn clock_mhz(&self) -> Option<f64> {
        (self.working_ticks > 0).then(|| self.clock_sum_mhz / self.working_ticks as f64)
    }
}

/// The device with the lowest value, that value, and the median of the others if it is above 0.
fn lowest<'d, 'a>(
    devices: &[&'d Device<'a>],
    value: impl Fn(&Device<'a>) -> Option<f64>,
) -> Option<(&'d Device<'a>, f64, f64)> {
    let mut known = Vec::from_iter(devices.iter().filter_map(|&it| Some((it, value(it)?))));
    known.sort_by(|a, b| a.1.total_cmp(&b.1));
    let ((device, own), others) = known.split_first()?;
    let (_, usual) = others.get(others.len().saturating_sub(1) / 2)?;
    (*usual > 0.0).then_some((*device, *own, *usual))
}
