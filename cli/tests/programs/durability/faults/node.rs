//! A node of the fault test, and the comparison of what it logged as sampled with what is stored.

use std::collections::BTreeMap;

use gpuinv_drivers::{Machine, PciDevice, WallClock, wait_until};
use gpuinv_model::time::{SECOND, parse_time};
use serde_json::Value;

use crate::support::{Running, Site};

/// A clock that was measured over a stalled connection can be this far off.
pub(super) const MAX_TIME_ERROR: i64 = 5 * SECOND;

/// The temperature at each time.
pub(super) type Samples = BTreeMap<i64, Value>;

pub(super) struct Node {
    pub name: String,
    pub machine: Machine,
    pub clock: WallClock,
    interval: &'static str,
    /// With the error of the clock that it started on, which its log's times keep.
    agent: Option<(Running, i64)>,
    /// Of the runs that have ended.
    sampled_before: Samples,
    kills: usize,
}

impl Node {
    pub(super) fn new(number: usize, interval: &'static str) -> Self {
        let machine = Machine::new();
        machine.add_nvidia_card(PciDevice::nvidia("0000:3b:00.0"), number as u32);
        let (name, clock) = (format!("gpu{number}"), WallClock::default());
        let sampled_before = Samples::new();
        Self { name, machine, clock, interval, agent: None, sampled_before, kills: 0 }
    }

    /// Sets the clock, and starts the agent unless it runs.
    pub(super) fn start(&mut self, site: &Site, servers: &str, clock_error_ms: i64) {
        self.clock.set_offset_ms(clock_error_ms);
        if self.agent.is_none() {
            let mut command = site.command_on(&self.machine, "gpuinv-agent");
            command.env("GPUINV_LOG", "trace").args(["run", "--log-format=json"]);
            command.args(["--interval", self.interval, "--name", &self.name, "--server", servers]);
            let agent = Running::start(self.clock.give_to(&mut command));
            // By its first sample it has read the clock.
            wait_until("a first sample", || agent.log().contains("\"time_ms\""));
            self.agent = Some((agent, clock_error_ms));
        }
    }

    pub(super) fn kill(&mut self) {
        if let Some((agent, clock_error_ms)) = self.agent.take() {
            add_logged(&mut self.sampled_before, &agent.kill(), clock_error_ms);
            self.kills += 1;
        }
    }

    pub(super) fn sampled(&self) -> Samples {
        let mut sampled = self.sampled_before.clone();
        if let Some((agent, clock_error_ms)) = &self.agent {
            add_logged(&mut sampled, &agent.log(), *clock_error_ms);
        }
        sampled
    }

    pub(super) fn ticks_of_this_run(&self) -> Option<usize> {
        Some(self.agent.as_ref()?.0.log().matches("\"time_ms\"").count())
    }

    /// Each of `sampled` must be stored once, and nothing else from its time.
    pub(super) fn compare(&self, site: &Site, sampled: &Samples) {
        let name = &self.name;
        // A sample that is dated by a wrong clock can be years away.
        let period = ["--since", "2001-01-01", "--until", "2101-01-01"];
        let rows = site.rows(&[&["samples", name, "-c", "temp"], &period[..]].concat());
        let mut stored = BTreeMap::<_, Vec<_>>::new();
        for row in &rows {
            stored
                .entry(parse_time(row["time"].as_str().unwrap()).unwrap())
                .or_default()
                .push(&row["temp"]);
        }
        let mut take = |times: std::ops::RangeInclusive<i64>, temp: &Value| {
            let mut candidates = stored.range_mut(times).map(|(_, temps)| temps);
            candidates.any(|temps| {
                temps.iter().position(|it| *it == temp).map(|at| temps.remove(at)).is_some()
            })
        };
        let mut missing: Vec<_> =
            sampled.iter().filter(|&(&time_ms, temp)| !take(time_ms..=time_ms, temp)).collect();
        missing.retain(|&(time_ms, temp)| {
            !take(time_ms - MAX_TIME_ERROR..=time_ms + MAX_TIME_ERROR, temp)
        });

        let end_ms = *sampled.last_key_value().unwrap().0 - MAX_TIME_ERROR;
        let extra: Vec<_> = stored.range(..end_ms).filter(|(_, temps)| !temps.is_empty()).collect();
        assert!(missing.is_empty(), "{name} lost or changed {missing:?}, and has {extra:?}");
        let twice = extra
            .iter()
            .any(|(time_ms, temps)| temps.len() > 1 || sampled.get(time_ms) == Some(temps[0]));
        // A sample is logged after it is spooled, so a kill between the two leaves one unlogged.
        assert!(!twice && extra.len() <= self.kills, "{name} has too many: {extra:?}");
    }
}

fn add_logged(sampled: &mut Samples, log: &str, clock_error_ms: i64) {
    for line in log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        let (Some(time_ms), Some(readings)) = (line["time_ms"].as_i64(), line["readings"].as_str())
        else {
            continue;
        };
        let temp = serde_json::from_str::<Value>(readings).unwrap()[0]["temp"].take();
        assert_eq!(
            sampled.insert(time_ms - clock_error_ms, temp),
            None,
            "two samples at {time_ms}"
        );
    }
}
