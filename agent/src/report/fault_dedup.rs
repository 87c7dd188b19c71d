//! Fault deduplication: turns fault events into the faults that are reported.
//!
//! Events with the same kind, code and address form a burst, which is one fault with a count. A new
//! fault is reported at once. A burst that grows is reported again with the same id.

use gpuinv_model::{
    PciAddress, limits,
    text::truncate,
    time::{MINUTE, SECOND},
};
use gpuinv_proto::v1::Fault;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{clock::RunClock, observations::FaultEvent};

/// An event that comes later than this after the previous one starts a new burst.
const MAX_BURST_GAP_MS: i64 = MINUTE;
const MAX_REPORT_GAP_MS: i64 = 10 * MINUTE;

/// Saved as `faults.json`, so that a restarted agent does not report old faults again. The field
/// names are that file's keys: do not rename them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FaultDedup {
    boot_id: Option<String>,
    /// Kernel log records with a lower sequence number have been counted.
    next_sequence: u64,
    open: Vec<Burst>,
    /// When the machine booted, by the clock that the bursts' times use.
    boot_time_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Burst {
    id: u64,
    kind: i32,
    code: u32,
    pci: PciAddress,
    /// The number of events from each `FaultOrigin`.
    counts: [u32; 3],
    first_time_ms: i64,
    last_time_ms: i64,
    message: Option<String>,
    fatal: bool,
    reported_count: u32,
    next_report_ms: i64,
}

impl FaultDedup {
    /// Clears the state unless the boot id is known and unchanged. Kernel log numbers restart at
    /// each boot, so the old position would hide new faults.
    pub(crate) fn reset_if_rebooted(self, boot_id: &Option<String>) -> Self {
        if boot_id.is_some() && self.boot_id == *boot_id {
            self
        } else {
            Self { boot_id: boot_id.clone(), ..Self::default() }
        }
    }

    /// Converts the saved times to this run's clock. The wall clock may have been set since the
    /// last run started.
    pub(crate) fn shift_to_clock(mut self, clock: RunClock) -> Self {
        let old_ms = self.boot_time_ms.replace(clock.boot_time_ms);
        let step_ms = old_ms.map_or(0, |old_ms| clock.boot_time_ms.saturating_sub(old_ms));
        for burst in &mut self.open {
            for time_ms in
                [&mut burst.first_time_ms, &mut burst.last_time_ms, &mut burst.next_report_ms]
            {
                *time_ms = time_ms.saturating_add(step_ms);
            }
        }
        self
    }

    pub(crate) fn add(&mut self, event: FaultEvent) {
        match event.sequence {
            Some(sequence) if sequence < self.next_sequence => return,
            Some(sequence) => self.next_sequence = sequence.saturating_add(1),
            None => {}
        }
        let continues = |burst: &Burst| {
            (burst.kind, burst.code, burst.pci) == (event.kind.into(), event.code, event.pci)
                && event.time_ms.saturating_sub(burst.last_time_ms) <= MAX_BURST_GAP_MS
        };
        let at = self.open.iter().rposition(continues).unwrap_or_else(|| {
            self.open.push(Burst::begin(&event, &self.boot_id));
            self.open.len() - 1
        });
        self.open[at].add(event);
    }

    /// Returns the new faults and the bursts that have grown. The longer a burst lasts, the less
    /// often it is reported.
    pub(crate) fn drain_due(&mut self, now_ms: i64) -> Vec<Fault> {
        let over = |burst: &Burst| now_ms.saturating_sub(burst.last_time_ms) > MAX_BURST_GAP_MS;
        let unreported = |burst: &Burst| burst.count() > burst.reported_count;
        let due = self
            .open
            .iter_mut()
            .filter(|burst| unreported(burst) && (now_ms >= burst.next_report_ms || over(burst)));
        let faults =
            due.take(limits::FAULTS_PER_MESSAGE).map(|burst| burst.report(now_ms)).collect();
        self.open.retain(|burst| unreported(burst) || !over(burst));
        faults
    }
}

impl Burst {
    /// Starts a burst. The id uses the kernel log's sequence number if there is one. An agent that
    /// lost its state then computes the same id, and the server recognises the duplicate.
    fn begin(event: &FaultEvent, boot_id: &Option<String>) -> Self {
        let FaultEvent { kind, code, pci, time_ms, .. } = *event;
        let start = event.sequence.unwrap_or(time_ms as u64);
        let boot_id = boot_id.as_deref().unwrap_or_default();
        Self {
            id: xxh3_64(format!("{boot_id} {pci} {code} {start}").as_bytes()),
            kind: kind.into(),
            code,
            pci,
            counts: [0; 3],
            first_time_ms: time_ms,
            last_time_ms: time_ms,
            message: None,
            fatal: false,
            reported_count: 0,
            next_report_ms: i64::MIN,
        }
    }

    fn add(&mut self, event: FaultEvent) {
        let count = &mut self.counts[event.origin as usize];
        *count = count.saturating_add(1);
        self.last_time_ms = self.last_time_ms.max(event.time_ms);
        let turns_fatal = event.fatal && !self.fatal;
        if self.message.is_none() || turns_fatal {
            self.message = event.message.map(|text| truncate(&text, limits::TEXT_BYTES).to_owned());
        }
        if turns_fatal {
            self.fatal = true;
            self.next_report_ms = i64::MIN;
        }
    }

    fn count(&self) -> u32 {
        self.counts.into_iter().max().unwrap_or(0)
    }

    fn report(&mut self, now_ms: i64) -> Fault {
        self.reported_count = self.count();
        let length = self.last_time_ms.saturating_sub(self.first_time_ms);
        self.next_report_ms = now_ms + (length / 2).clamp(SECOND, MAX_REPORT_GAP_MS);
        Fault {
            id: self.id,
            kind: self.kind,
            code: self.code,
            pci: self.pci.to_string(),
            count: self.count(),
            first_time_ms: self.first_time_ms,
            last_time_ms: self.last_time_ms,
            message: self.message.clone(),
            fatal: self.fatal,
        }
    }
}

#[cfg(test)]
mod tests {
    use gpuinv_proto::v1::FaultKind;

    use super::*;
    use crate::observations::FaultOrigin;

    fn xid(code: u32, sequence: u64, time_ms: i64) -> FaultEvent {
        FaultEvent {
            kind: FaultKind::Xid,
            code,
            pci: "38:00.0".parse().unwrap(),
            time_ms,
            message: None,
            fatal: false,
            origin: FaultOrigin::Log,
            sequence: Some(sequence),
        }
    }

    fn counts(faults: &[Fault]) -> Vec<(u32, u32)> {
        faults.iter().map(|fault| (fault.code, fault.count)).collect()
    }

    #[test]
    fn a_burst_is_one_fault_and_is_not_reported_again_after_a_restart() {
        let read_log = |dedup: &mut FaultDedup| {
            (0..629).for_each(|line| dedup.add(xid(13, line, 0)));
            dedup.add(xid(43, 629, 0));
            dedup.drain_due(0)
        };
        let boot = Some("first".into());
        let mut dedup = FaultDedup::default().reset_if_rebooted(&boot);
        let reported = read_log(&mut dedup);
        assert_eq!(counts(&reported), [(13, 629), (43, 1)]);
        assert_eq!(read_log(&mut dedup.clone().reset_if_rebooted(&boot)), []);
        let mut lost = FaultDedup::default().reset_if_rebooted(&boot);
        assert_eq!(read_log(&mut lost), reported, "lost state gives the same ids");

        let after_boot = read_log(&mut dedup.reset_if_rebooted(&Some("next".into())));
        assert_eq!(counts(&after_boot), counts(&reported));
        assert_ne!(after_boot[0].id, reported[0].id);
    }

    #[test]
    fn without_a_boot_id_the_old_position_in_the_log_hides_no_fault() {
        let mut before_boot = FaultDedup::default();
        before_boot.add(xid(13, 5000, 0));
        before_boot.drain_due(0);
        let mut dedup = before_boot.reset_if_rebooted(&None);
        dedup.add(xid(79, 900, 0));
        assert_eq!(counts(&dedup.drain_due(0)), [(79, 1)]);
    }

    #[test]
    fn a_burst_goes_on_across_a_restart_on_a_clock_that_was_put_right() {
        let month = 30 * gpuinv_model::time::DAY;
        let mut dedup = FaultDedup::default().shift_to_clock(RunClock { boot_time_ms: 0 });
        dedup.add(xid(13, 1, 0));
        dedup.drain_due(0);
        let mut dedup = dedup.shift_to_clock(RunClock { boot_time_ms: month });
        dedup.add(xid(13, 2, month + SECOND));
        let faults = dedup.drain_due(month + SECOND);
        assert_eq!((counts(&faults), faults[0].first_time_ms), (vec![(13, 2)], month));
    }

    #[test]
    fn absurd_times_in_a_saved_burst_hide_no_fault() {
        let mut dedup = FaultDedup::default();
        dedup.add(xid(13, 1, 0));
        dedup.open[0].first_time_ms = i64::MAX;
        dedup.open[0].last_time_ms = i64::MIN;
        dedup.add(xid(13, 2, SECOND));
        assert_eq!(counts(&dedup.drain_due(SECOND)), [(13, 1), (13, 1)]);
    }

    #[test]
    fn what_nvml_and_the_log_both_saw_counts_once() {
        let mut dedup = FaultDedup::default();
        dedup.add(xid(79, 1, 0));
        dedup.add(FaultEvent { origin: FaultOrigin::LogWithoutCode, ..xid(79, 2, 0) });
        dedup.add(FaultEvent { origin: FaultOrigin::Nvml, sequence: None, ..xid(79, 0, 5) });
        assert_eq!(counts(&dedup.drain_due(5)), [(79, 1)]);
    }

    #[test]
    fn a_long_burst_keeps_its_id_and_ends_with_its_full_count() {
        let mut dedup = FaultDedup::default();
        let mut reports = Vec::new();
        for second in 0..3600 {
            dedup.add(xid(13, second as u64, second * SECOND));
            reports.extend(dedup.drain_due(second * SECOND));
        }
        reports.extend(dedup.drain_due(3700 * SECOND));
        assert!(reports.len() < 30 && reports.iter().all(|fault| fault.id == reports[0].id));
        assert_eq!(reports.last().unwrap().count, 3600);

        dedup.add(xid(13, 9000, 4000 * SECOND));
        assert_ne!(dedup.drain_due(4000 * SECOND)[0].id, reports[0].id);
    }
}
