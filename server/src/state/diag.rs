//! What the ledger keeps of a card's tests: a summary of bounded size, which each run updates.
//!
//! - A run with skipped tests changes nothing, unless it failed.
//! - A bad run stands until a later complete one, at least as thorough, does not repeat it. Wrong
//!   results come and go, so a few seconds without one never make a failure good.
//! - Runs can come late, so "later" goes by their own times.

use gpuinv_model::{
    diag::{self, Test},
    time,
};
use gpuinv_proto::v1::{DiagLevel, DiagOutcome, DiagRun};

use super::record::{BadRun, CardDiag, SpeedHistory, SpeedSeries};

/// One for each level, and room for another power limit.
const MAX_SERIES: usize = 5;
/// A shorter burn does less than `full`.
const MIN_BURN_MS: u64 = 60_000;
const MAX_FAILURES: usize = 3;

impl CardDiag {
    /// `place` identifies the slot in which the run took place.
    pub(crate) fn add(&mut self, run: &DiagRun, place: u64) {
        let verdict = diag::verdict(run);
        if verdict == DiagOutcome::Failed {
            let level = thoroughness(run).max(DiagLevel::Full);
            if !self.has_later_right_run(run, level) {
                self.failures_ms.extend(self.failed.is_none().then_some(run.end_ms));
                self.failures_ms.drain(..self.failures_ms.len().saturating_sub(MAX_FAILURES));
                self.failed = Some(BadRun::merge(self.failed.take(), run, level));
            }
        } else if diag::is_complete(run) {
            self.add_right_run(run, verdict, place);
        } else {
            return;
        }
        self.last_ms = self.last_ms.max(run.end_ms);
    }

    fn add_right_run(&mut self, run: &DiagRun, verdict: DiagOutcome, place: u64) {
        let level = thoroughness(run);
        self.failed.take_if(|failed| failed.is_made_good_by(run));
        if verdict == DiagOutcome::Passed {
            self.slow.take_if(|slow| slow.is_made_good_by(run));
            if level >= DiagLevel::Full {
                self.verified_ms = self.verified_ms.max(run.start_ms);
            }
        } else if !self.has_later_right_run(run, level) {
            self.slow = Some(BadRun::merge(self.slow.take(), run, level));
        }
        let at = level_index(level);
        self.right_ms.resize(self.right_ms.len().max(at + 1), 0);
        self.right_ms[at] = self.right_ms[at].max(run.start_ms);
        self.add_speeds(run, place);
    }

    /// Whether no run has followed the one that verified it.
    pub(crate) fn is_just_verified(&self) -> bool {
        self.right_ms.iter().all(|&start_ms| start_ms <= self.verified_ms)
    }

    fn has_later_right_run(&self, run: &DiagRun, level: DiagLevel) -> bool {
        self.right_ms.iter().skip(level_index(level)).any(|&start_ms| start_ms > run.end_ms)
    }

    fn add_speeds(&mut self, run: &DiagRun, place: u64) {
        if self.series.last().is_some_and(|newest| newest.last_ms > run.end_ms) {
            return;
        }
        let (level, power_limit_mw) = (run.level, run.power_limit_mw);
        let known = self
            .series
            .iter()
            .position(|it| (it.level, it.power_limit_mw) == (level, power_limit_mw));
        let mut series = match known {
            Some(at) => self.series.remove(at),
            None => SpeedSeries { level, power_limit_mw, place, ..SpeedSeries::default() },
        };
        if series.place != place {
            series.speeds.retain(|speed| {
                Test::from_number(speed.test).is_some_and(|test| !test.depends_on_host())
            });
        }
        series.place = place;
        series.last_ms = run.end_ms;
        for test in Test::ALL.into_iter().filter(|test| test.is_speed()) {
            let value = diag::find_result(run, test).and_then(|result| result.value);
            series.add(test, value.map(|value| value as f32).filter(|&value| value > 0.0));
        }
        self.series.push(series);
        if self.series.len() > MAX_SERIES {
            self.series.remove(0);
        }
    }

    /// The series at the power limit of its newest run, newest first.
    pub(crate) fn current_series(&self) -> impl Iterator<Item = &SpeedSeries> {
        let power_limit_mw = self.series.last().map(|newest| newest.power_limit_mw);
        self.series.iter().rev().filter(move |series| Some(series.power_limit_mw) == power_limit_mw)
    }

    /// Moves back the times that a wrong clock put after `limit_ms`. No run could ever follow them.
    pub(crate) fn redate_future(&mut self, limit_ms: i64, time_ms: i64) {
        let bad_runs = self.failed.iter_mut().chain(&mut self.slow).map(|bad| &mut bad.end_ms);
        let series = self.series.iter_mut().map(|series| &mut series.last_ms);
        let own = [&mut self.last_ms, &mut self.verified_ms].into_iter().chain(&mut self.right_ms);
        for future in own
            .chain(&mut self.failures_ms)
            .chain(bad_runs)
            .chain(series)
            .filter(|ms| **ms > limit_ms)
        {
            *future = time_ms;
        }
    }
}

fn level_index(level: DiagLevel) -> usize {
    (level as usize).saturating_sub(1)
}

fn thoroughness(run: &DiagRun) -> DiagLevel {
    match run.level() {
        DiagLevel::Burn if run.burn_ms < MIN_BURN_MS => DiagLevel::Quick,
        level => level,
    }
}

impl BadRun {
    fn merge(known: Option<Box<Self>>, run: &DiagRun, level: DiagLevel) -> Box<Self> {
        let mut bad = known.unwrap_or_default();
        if run.end_ms >= bad.end_ms {
            let seed = run.seed.map(|seed| format!(" with seed {seed}")).unwrap_or_default();
            let reason = diag::reason(run).unwrap_or_default();
            bad.evidence = format!("in a {} run{seed}, {reason}", run.level().name());
            bad.end_ms = run.end_ms;
        }
        bad.level = bad.level.max(level.into());
        if level == DiagLevel::Burn {
            bad.burn_ms = bad.burn_ms.max(run.burn_ms);
        }
        bad
    }

    pub(crate) fn describe(&self) -> String {
        let until = match self.level() {
            DiagLevel::Burn => {
                format!("a burn of {}", time::rounded(self.burn_ms.try_into().unwrap_or(i64::MAX)))
            }
            level => format!("the {} tests", level.name()),
        };
        format!("{}; this stands until it passes {until}", self.evidence)
    }

    fn is_made_good_by(&self, run: &DiagRun) -> bool {
        run.start_ms >= self.end_ms
            && thoroughness(run) >= self.level()
            && run.burn_ms >= self.burn_ms
    }
}

impl SpeedSeries {
    fn add(&mut self, test: Test, value: Option<f32>) {
        let known = self.speeds.iter().position(|speed| speed.test == test as u32);
        let old = known.map(|at| self.speeds.remove(at));
        let Some(value) = value else { return };
        let old =
            old.unwrap_or(SpeedHistory { test: test as u32, first: value, ..Default::default() });
        self.speeds.push(SpeedHistory {
            runs: old.runs.saturating_add(1),
            latest: value,
            previous: old.latest,
            highest: old.highest.max(value),
            second_highest: old.second_highest.max(old.highest.min(value)),
            ..old
        });
    }
}
