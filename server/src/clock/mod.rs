//! The server's clock. A machine's wall clock can be wrong for a while, so it is never simply believed.
//!
//! - The **server's time** dates what is stored. It is the wall clock's, unless the nodes' clocks outvote
//!   that (`votes`). It can leap.
//!   Servers that share a store all keep the time of the one whose nodes agree with it most (`shared`).
//! - **Steady time** counts only the time that a server has seen pass (`steady`). Leases and cordons
//!   end by it, and retention goes no further than it proves.
//! - **Outages** are the times in which the server could hear nobody (`outages`).

mod outages;
mod shared;
mod steady;
#[cfg(test)]
mod tests;
mod votes;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use gpuinv_model::time::{self, MINUTE, SECOND};
pub(crate) use outages::MIN_STALL;
use outages::Outages;
use rustix::time::{ClockId, clock_gettime};
use shared::Follower;
pub(crate) use shared::TimeKeeper;
pub(crate) use steady::StoreTime;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::warn;
use votes::{Incumbent, Votes};

use crate::state::Moment;

const REVIEW_EVERY: Duration = Duration::from_millis(500);
/// A smaller step of the server's time is simply followed, and does not count as a leap.
const MIN_LEAP: i64 = SECOND;
/// After the wall clock is stepped, the time kept so far has extra votes for this long.
const INCUMBENCY: i64 = 10 * MINUTE;
/// A time that has held for less than this is given up more easily.
const MIN_TENURE: i64 = 10 * SECOND;
/// Nodes reconnect within this time after a server starts.
const RECONNECT_TIME: i64 = MINUTE;
/// After the start, the server waits this long for a second opinion on a node's clock.
const SECOND_OPINION_WAIT: i64 = 10 * SECOND;
/// The wait, for all nodes, if a clock that used to be right disagrees. A server's clock is often set soon after boot.
const LONG_SECOND_OPINION_WAIT: i64 = 5 * MINUTE;

/// The machine's two clocks at one instant.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub wall_ms: i64,
    /// Monotonic time since boot, including suspensions.
    pub boot_ms: i64,
}

#[derive(Clone)]
pub(crate) struct Clock {
    read: Arc<dyn Fn() -> Reading + Send + Sync>,
    state: Arc<Mutex<State>>,
}

/// Offsets are from the boot clock.
struct State {
    started_ms: i64,
    /// The offset of the server's time.
    offset_ms: i64,
    elected: Elected,
    /// How long after the start no node is told a time that nothing confirms.
    second_opinion_wait_ms: i64,
    /// Since when the elected time has differed from the wall clock, by the boot clock.
    parted_ms: Option<i64>,
    /// Since when the server's time has been far from the wall clock's, by the boot clock.
    wrong_since_ms: Option<i64>,
    follower: Follower,
    votes: Votes,
    outages: Outages,
    /// The store's time at the last commit, and the offset of steady time.
    store: Option<(StoreTime, i64)>,
    /// The sum of all leaps.
    leapt_ms: i64,
    next_leap: CancellationToken,
}

/// The time that this server's own votes elect.
#[derive(Clone, Copy)]
struct Elected {
    offset_ms: i64,
    /// By the boot clock.
    since_ms: i64,
}

/// Describes a machine clock that the server has stopped using.
pub(crate) struct WrongClock {
    pub ahead_ms: i64,
    pub since_ms: i64,
    /// Of the connected nodes, those whose clocks agree with the server's time.
    pub agreeing_nodes: usize,
    pub nodes: usize,
}

fn read_system_clocks() -> Reading {
    let boot_ms = || {
        let time = clock_gettime(ClockId::Boottime);
        time.tv_sec * SECOND + time.tv_nsec / 1_000_000
    };
    loop {
        let reading = Reading { boot_ms: boot_ms(), wall_ms: time::now_ms() };
        // A process that is suspended between the two readings would see a false leap.
        if boot_ms() - reading.boot_ms < MIN_LEAP / 10 {
            return reading;
        }
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::new(read_system_clocks)
    }
}

impl Clock {
    pub(crate) fn new(read: impl Fn() -> Reading + Send + Sync + 'static) -> Self {
        let Reading { wall_ms, boot_ms } = read();
        let state = State {
            started_ms: boot_ms,
            offset_ms: wall_ms - boot_ms,
            elected: Elected { offset_ms: wall_ms - boot_ms, since_ms: boot_ms },
            second_opinion_wait_ms: SECOND_OPINION_WAIT,
            parted_ms: None,
            wrong_since_ms: None,
            follower: Follower::default(),
            votes: Votes::default(),
            outages: Outages::since_start(boot_ms),
            store: None,
            leapt_ms: 0,
            next_leap: CancellationToken::new(),
        };
        Self { read: Arc::new(read), state: Arc::new(Mutex::new(state)) }
    }

    fn lock(&self) -> (MutexGuard<'_, State>, Reading) {
        (self.state.lock().unwrap_or_else(PoisonError::into_inner), (self.read)())
    }

    /// The server's time.
    pub(crate) fn now_ms(&self) -> i64 {
        let (state, reading) = self.lock();
        state.now_ms(reading)
    }

    /// Needs a task of its own, so that a gap between reviews means a stalled process, and not a long job.
    pub(crate) async fn run(self) {
        loop {
            self.review();
            sleep(REVIEW_EVERY).await;
        }
    }

    fn review(&self) {
        let (mut state, reading) = self.lock();
        state.outages.note_running(reading.boot_ms);
        state.choose_time(reading);
    }

    /// Counts a node's clock. The error says why the server cannot yet tell that node the time.
    ///
    /// `was_right` is whether that clock agreed with the server's time when the node last reported.
    pub(crate) fn vote(
        &self,
        node: &str,
        wall_ms: i64,
        was_right: Option<bool>,
    ) -> Result<(), String> {
        let (mut state, reading) = self.lock();
        let uptime_ms = reading.boot_ms - state.started_ms;
        let offset_ms = wall_ms.clamp(0, i64::MAX / 4) - reading.boot_ms;
        // Clocks that are known to be wrong must not win by coming back first.
        let is_counted = was_right != Some(false) || uptime_ms >= RECONNECT_TIME;
        if is_counted {
            state.votes.cast(node, offset_ms);
            if !votes::agree(offset_ms, state.elected.offset_ms) || !state.votes.confirmed {
                state.choose_time(reading);
            }
        }
        let agrees = votes::agree(offset_ms, state.offset_ms);
        if state.votes.confirmed || state.follower.followed_ms.is_some() && agrees {
            return Ok(());
        }
        if was_right == Some(true) {
            state.second_opinion_wait_ms = LONG_SECOND_OPINION_WAIT;
        }
        if uptime_ms >= state.second_opinion_wait_ms {
            return Ok(());
        }
        let wait = time::rounded(state.second_opinion_wait_ms);
        if !is_counted {
            return Err(format!(
                "the server has just started, and this node's clock has been wrong; it waits up to {wait} for another node to confirm the time"
            ));
        }
        Err(format!(
            "the server has just started, and its clock is {} this node's; it waits up to {wait} for one of them to be set",
            describe_lead(state.offset_ms - offset_ms),
        ))
    }

    pub(crate) fn note_disconnected(&self, node: &str) {
        let (mut state, reading) = self.lock();
        state.votes.withdraw(node, reading.boot_ms);
    }

    /// Cancelled when the server's time next leaps.
    pub(crate) fn next_leap(&self) -> CancellationToken {
        self.lock().0.next_leap.clone()
    }

    /// The sum of all leaps since the start.
    pub(crate) fn leapt_ms(&self) -> i64 {
        self.lock().0.leapt_ms
    }

    pub(crate) fn wrong_clock(&self) -> Option<WrongClock> {
        let (state, reading) = self.lock();
        let now_ms = state.now_ms(reading);
        Some(WrongClock {
            ahead_ms: reading.wall_ms - now_ms,
            since_ms: now_ms - (reading.boot_ms - state.wrong_since_ms?),
            agreeing_nodes: state.votes.count_for(state.offset_ms),
            nodes: state.votes.len(),
        })
    }

    /// Records an outage of this length that ends now.
    pub(crate) fn note_outage(&self, length: Duration) {
        let (mut state, reading) = self.lock();
        state.outages.note(reading.boot_ms - time::millis(length)..reading.boot_ms);
    }

    /// The present, and the store's time to write with it. `stored` was read under the store's lock.
    pub(crate) fn advance(&self, stored: StoreTime) -> (Moment, StoreTime) {
        let (mut state, reading) = self.lock();
        // Another server may have counted further, and a failover may have lost what this one counted.
        let offset_ms = stored.steady_ms - reading.boot_ms;
        let offset_ms = state.store.map_or(offset_ms, |(_, own_ms)| own_ms.max(offset_ms));
        let (elected_ms, boot_ms) = (state.elected.offset_ms, reading.boot_ms);
        let own = (elected_ms - offset_ms, state.votes.count_for(elected_ms));
        let keeper = state.follower.contest(stored.keeper, own, offset_ms, boot_ms);
        let stored = StoreTime { keeper, ..stored };
        state.store = Some((stored, offset_ms));
        state.set_time(reading);
        state.moment(reading, stored, offset_ms)
    }

    /// `None` before the first commit.
    pub(crate) fn steady_ms(&self) -> Option<i64> {
        let (state, reading) = self.lock();
        Some(reading.boot_ms + state.store?.1)
    }

    /// The present. `None` before the first commit.
    pub(crate) fn moment(&self) -> Option<Moment> {
        let (mut state, reading) = self.lock();
        let (stored, offset_ms) = state.store?;
        Some(state.moment(reading, stored, offset_ms).0)
    }
}

impl State {
    fn now_ms(&self, reading: Reading) -> i64 {
        let now_ms = reading.boot_ms + self.offset_ms;
        if (reading.wall_ms - now_ms).abs() < MIN_LEAP { reading.wall_ms } else { now_ms }
    }

    fn moment(
        &mut self,
        reading: Reading,
        stored: StoreTime,
        offset_ms: i64,
    ) -> (Moment, StoreTime) {
        // After a stall, this may run before the next review.
        self.outages.note_running(reading.boot_ms);
        let now_ms = self.now_ms(reading);
        let time = stored.advance(reading.boot_ms + offset_ms, now_ms);
        let outages = self.outages.before(reading.boot_ms);
        (Moment { now_ms, steady_ms: time.steady_ms, proven_ms: time.proven_ms(), outages }, time)
    }

    fn choose_time(&mut self, reading: Reading) {
        let Reading { wall_ms, boot_ms } = reading;
        let (wall_offset_ms, old) = (wall_ms - boot_ms, self.elected);
        let offset_ms =
            self.votes.elect(wall_offset_ms, old.offset_ms, self.incumbent(reading), boot_ms);
        let since_ms = if votes::agree(offset_ms, old.offset_ms) { old.since_ms } else { boot_ms };
        self.elected = Elected { offset_ms, since_ms };
        self.parted_ms = (offset_ms != wall_offset_ms).then(|| self.parted_ms.unwrap_or(boot_ms));
        self.set_time(reading);
    }

    /// How well founded the elected time is, against what the wall clock says now.
    fn incumbent(&self, reading: Reading) -> Incumbent {
        let Elected { offset_ms: elected_ms, since_ms } = self.elected;
        let parted_ms = self.parted_ms.unwrap_or(reading.boot_ms);
        if !self.votes.confirmed || reading.boot_ms - parted_ms >= INCUMBENCY {
            return Incumbent::None;
        }
        let (wall_ms, now_ms) = (reading.wall_ms, reading.boot_ms + elected_ms);
        let Some((stored, offset_ms)) = self.store else { return Incumbent::Weak };
        let steady_ms = reading.boot_ms + offset_ms;
        let proven_ms = steady_ms.max(stored.advance(steady_ms, now_ms).proven_ms());
        let is_put_right = (wall_ms - proven_ms).abs() < (now_ms - proven_ms).abs();
        if votes::agree(wall_ms, now_ms) || is_put_right || parted_ms - since_ms < MIN_TENURE {
            Incumbent::Weak
        } else if wall_ms < proven_ms {
            // The store has seen a later time pass.
            Incumbent::Unbeatable
        } else {
            Incumbent::Strong
        }
    }

    fn set_time(&mut self, Reading { wall_ms, boot_ms }: Reading) {
        let offset_ms = self.follower.followed_ms.unwrap_or(self.elected.offset_ms);
        let leap_ms = offset_ms - std::mem::replace(&mut self.offset_ms, offset_ms);
        if leap_ms.abs() >= MIN_LEAP {
            warn!("the server's time has leapt to {} what it was", describe_lead(leap_ms));
            self.leapt_ms += leap_ms;
            self.outages.note(boot_ms..boot_ms);
            std::mem::take(&mut self.next_leap).cancel();
        }
        if votes::agree(wall_ms - boot_ms, offset_ms) {
            self.wrong_since_ms = None;
        } else if self.wrong_since_ms.is_none() {
            let lead = describe_lead(wall_ms - boot_ms - offset_ms);
            warn!(
                "this machine's clock is {lead} the time that the fleet keeps, so the server does not go by it"
            );
            self.wrong_since_ms = Some(boot_ms);
        }
    }
}

/// As in "3m ahead of", and "2h behind".
pub(crate) fn describe_lead(lead_ms: i64) -> String {
    let way = if lead_ms > 0 { "ahead of" } else { "behind" };
    // A reading is a few milliseconds off, which must not turn a day into 23 hours.
    format!("{} {way}", time::rounded(lead_ms.saturating_abs().saturating_add(SECOND / 2)))
}
