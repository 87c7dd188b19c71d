//! Turns sightings of faults into reports: each at once, none twice, and a storm as one with a count.

use gpuinv_model::{
    PciAddress, limits,
    text::truncate,
    time::{MINUTE, SECOND},
};
use gpuinv_proto::v1::Fault;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{clock::RunClock, observations::Sighting};

/// The same fault after this much quiet is a new one.
const QUIET: i64 = MINUTE;
const LONGEST_REPORT_GAP: i64 = 10 * MINUTE;

/// Kept in the state folder, so that a restarted agent goes on where it stopped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Storms {
    boot_id: Option<String>,
    /// Kernel log records before this one have been counted.
    next_sequence: u64,
    open: Vec<Storm>,
    /// When the machine booted, by the clock that the storms' times are on.
    boot_time_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Storm {
    id: u64,
    kind: i32,
    code: u32,
    pci: PciAddress,
    /// By witness.
    counts: [u32; 3],
    first_time_ms: i64,
    last_time_ms: i64,
    message: Option<String>,
    fatal: bool,
    reported_count: u32,
    next_report_ms: i64,
}

impl Storms {
    /// These storms, or none if the machine may have been booted since. A boot numbers the kernel log
    /// anew, so the old position would hide its faults.
    pub(crate) fn in_boot(self, boot_id: &Option<String>) -> Self {
        if boot_id.is_some() && self.boot_id == *boot_id {
            self
        } else {
            Self { boot_id: boot_id.clone(), ..Self::default() }
        }
    }

    /// Puts the times on this run's clock. The wall clock may have been set since the last run began.
    pub(crate) fn on_clock(mut self, clock: RunClock) -> Self {
        let old_ms = self.boot_time_ms.replace(clock.boot_time_ms);
        let step_ms = old_ms.map_or(0, |old_ms| clock.boot_time_ms.saturating_sub(old_ms));
        for storm in &mut self.open {
            for time_ms in
                [&mut storm.first_time_ms, &mut storm.last_time_ms, &mut storm.next_report_ms]
            {
                *time_ms = time_ms.saturating_add(step_ms);
            }
        }
        self
    }

    pub(crate) fn count(&mut self, seen: Sighting) {
        match seen.sequence {
            Some(sequence) if sequence < self.next_sequence => return,
            Some(sequence) => self.next_sequence = sequence.saturating_add(1),
            None => {}
        }
        let continues = |storm: &Storm| {
            (storm.kind, storm.code, storm.pci) == (seen.kind.into(), seen.code, seen.pci)
                && seen.time_ms.saturating_sub(storm.last_time_ms) <= QUIET
        };
        let at = self.open.iter().rposition(continues).unwrap_or_else(|| {
            self.open.push(Storm::begin(&seen, &self.boot_id));
            self.open.len() - 1
        });
        self.open[at].add(seen);
    }

    /// New faults, and storms that have grown. A long storm is reported ever less often.
    pub(crate) fn due(&mut self, now_ms: i64) -> Vec<Fault> {
        let over = |storm: &Storm| now_ms.saturating_sub(storm.last_time_ms) > QUIET;
        let unreported = |storm: &Storm| storm.count() > storm.reported_count;
        let due = self
            .open
            .iter_mut()
            .filter(|storm| unreported(storm) && (now_ms >= storm.next_report_ms || over(storm)));
        let faults =
            due.take(limits::FAULTS_PER_MESSAGE).map(|storm| storm.report(now_ms)).collect();
        self.open.retain(|storm| unreported(storm) || !over(storm));
        faults
    }
}

impl Storm {
    /// The id comes from the log where it can, so even an agent that lost its state repeats it and the
    /// server knows the fault again.
    fn begin(seen: &Sighting, boot_id: &Option<String>) -> Self {
        let Sighting { kind, code, pci, time_ms, .. } = *seen;
        let start = seen.sequence.unwrap_or(time_ms as u64);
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

    fn add(&mut self, seen: Sighting) {
        let count = &mut self.counts[seen.witness as usize];
        *count = count.saturating_add(1);
        self.last_time_ms = self.last_time_ms.max(seen.time_ms);
        let turns_fatal = seen.fatal && !self.fatal;
        if self.message.is_none() || turns_fatal {
            self.message = seen.message.map(|text| truncate(&text, limits::TEXT_BYTES).to_owned());
        }
        if turns_fatal {
            (self.fatal, self.next_report_ms) = (true, i64::MIN);
        }
    }

    fn count(&self) -> u32 {
        self.counts.into_iter().max().unwrap_or(0)
    }

    fn report(&mut self, now_ms: i64) -> Fault {
        self.reported_count = self.count();
        let length = self.last_time_ms.saturating_sub(self.first_time_ms);
        self.next_report_ms = now_ms + (length / 2).clamp(SECOND, LONGEST_REPORT_GAP);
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
    use crate::observations::Witness;

    fn xid(code: u32, sequence: u64, time_ms: i64) -> Sighting {
        Sighting {
            kind: FaultKind::Xid,
            code,
            pci: "38:00.0".parse().unwrap(),
            time_ms,
            message: None,
            fatal: false,
            witness: Witness::Log,
            sequence: Some(sequence),
        }
    }

    fn counts(faults: &[Fault]) -> Vec<(u32, u32)> {
        faults.iter().map(|fault| (fault.code, fault.count)).collect()
    }

    #[test]
    fn a_burst_is_one_fault_and_is_not_reported_again_after_a_restart() {
        let read_log = |storms: &mut Storms| {
            (0..629).for_each(|line| storms.count(xid(13, line, 0)));
            storms.count(xid(43, 629, 0));
            storms.due(0)
        };
        let boot = Some("first".into());
        let mut storms = Storms::default().in_boot(&boot);
        let reported = read_log(&mut storms);
        assert_eq!(counts(&reported), [(13, 629), (43, 1)]);
        assert_eq!(read_log(&mut storms.clone().in_boot(&boot)), []);
        let mut lost = Storms::default().in_boot(&boot);
        assert_eq!(read_log(&mut lost), reported, "lost state gives the same ids");

        let after_boot = read_log(&mut storms.in_boot(&Some("next".into())));
        assert_eq!(counts(&after_boot), counts(&reported));
        assert_ne!(after_boot[0].id, reported[0].id);
    }

    #[test]
    fn without_a_boot_id_the_old_position_in_the_log_hides_no_fault() {
        let mut before_boot = Storms::default();
        before_boot.count(xid(13, 5000, 0));
        before_boot.due(0);
        let mut storms = before_boot.in_boot(&None);
        storms.count(xid(79, 900, 0));
        assert_eq!(counts(&storms.due(0)), [(79, 1)]);
    }

    #[test]
    fn a_storm_goes_on_across_a_restart_on_a_clock_that_was_put_right() {
        let month = 30 * gpuinv_model::time::DAY;
        let mut storms = Storms::default().on_clock(RunClock { boot_time_ms: 0 });
        storms.count(xid(13, 1, 0));
        storms.due(0);
        let mut storms = storms.on_clock(RunClock { boot_time_ms: month });
        storms.count(xid(13, 2, month + SECOND));
        let faults = storms.due(month + SECOND);
        assert_eq!((counts(&faults), faults[0].first_time_ms), (vec![(13, 2)], month));
    }

    #[test]
    fn absurd_times_in_a_saved_storm_hide_no_fault() {
        let mut storms = Storms::default();
        storms.count(xid(13, 1, 0));
        (storms.open[0].first_time_ms, storms.open[0].last_time_ms) = (i64::MAX, i64::MIN);
        storms.count(xid(13, 2, SECOND));
        assert_eq!(counts(&storms.due(SECOND)), [(13, 1), (13, 1)]);
    }

    #[test]
    fn what_nvml_and_the_log_both_saw_counts_once() {
        let mut storms = Storms::default();
        storms.count(xid(79, 1, 0));
        storms.count(Sighting { witness: Witness::LogWithoutCode, ..xid(79, 2, 0) });
        storms.count(Sighting { witness: Witness::Nvml, sequence: None, ..xid(79, 0, 5) });
        assert_eq!(counts(&storms.due(5)), [(79, 1)]);
    }

    #[test]
    fn a_long_storm_keeps_its_id_and_ends_with_its_full_count() {
        let mut storms = Storms::default();
        let mut reports = Vec::new();
        for second in 0..3600 {
            storms.count(xid(13, second as u64, second * SECOND));
            reports.extend(storms.due(second * SECOND));
        }
        reports.extend(storms.due(3700 * SECOND));
        assert!(reports.len() < 30 && reports.iter().all(|fault| fault.id == reports[0].id));
        assert_eq!(reports.last().unwrap().count, 3600);

        storms.count(xid(13, 9000, 4000 * SECOND));
        assert_ne!(storms.due(4000 * SECOND)[0].id, reports[0].id);
    }
}
