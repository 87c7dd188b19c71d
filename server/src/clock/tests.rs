use gpuinv_model::time::{DAY, HOUR};

use super::*;

const YEAR: i64 = 365 * DAY;
const START_MS: i64 = 20_000 * DAY;

/// A server with a store, on a machine whose clocks the test moves.
struct Rig {
    reading: Arc<Mutex<Reading>>,
    clock: Clock,
    stored: StoreTime,
}

impl Rig {
    /// Its wall clock is this far ahead.
    fn start(ahead_ms: i64) -> Self {
        let reading = Arc::new(Mutex::new(Reading { wall_ms: START_MS + ahead_ms, boot_ms: 0 }));
        let stored = StoreTime { steady_ms: START_MS, ..StoreTime::default() };
        let shared = Arc::clone(&reading);
        Self { clock: Clock::new(move || *shared.lock().unwrap()), reading, stored }
    }

    fn true_ms(&self) -> i64 {
        START_MS + self.reading.lock().unwrap().boot_ms
    }

    fn set_wall(&self, ahead_ms: i64) {
        let wall_ms = self.true_ms() + ahead_ms;
        self.reading.lock().unwrap().wall_ms = wall_ms;
        self.clock.review();
    }

    fn pass(&mut self, length_ms: i64) -> Moment {
        let old = *self.reading.lock().unwrap();
        self.stored = self.clock.advance(self.stored).1;
        *self.reading.lock().unwrap() =
            Reading { wall_ms: old.wall_ms + length_ms, boot_ms: old.boot_ms + length_ms };
        self.clock.review();
        let moment;
        (moment, self.stored) = self.clock.advance(self.stored);
        moment
    }

    fn vote(&self, node: &str, ahead_ms: i64) -> Result<(), String> {
        self.clock.vote(node, self.true_ms() + ahead_ms, None)
    }

    fn error_ms(&self) -> i64 {
        self.clock.now_ms() - self.true_ms()
    }
}

#[test]
fn a_step_that_no_node_shares_is_not_followed_and_names_the_server() {
    for step_ms in [MINUTE, YEAR, -YEAR] {
        let rig = Rig::start(0);
        rig.vote("a", 0).unwrap();
        let leap = rig.clock.next_leap();
        rig.set_wall(step_ms);
        assert_eq!((rig.error_ms(), leap.is_cancelled()), (0, false));
        assert_eq!(rig.clock.wrong_clock().unwrap().ahead_ms, step_ms);
        rig.set_wall(0);
        assert!(rig.clock.wrong_clock().is_none());
    }
}

#[test]
fn a_step_is_followed_once_it_has_lasted_against_a_single_node() {
    for step_ms in [-25 * SECOND, 5 * SECOND, HOUR] {
        let mut rig = Rig::start(0);
        rig.vote("a", 0).unwrap();
        let leap = rig.clock.next_leap();
        rig.set_wall(step_ms);
        assert_eq!((rig.error_ms(), rig.clock.wrong_clock().is_some()), (0, step_ms == HOUR));
        rig.pass(INCUMBENCY);
        assert_eq!(
            (rig.error_ms(), rig.clock.leapt_ms(), leap.is_cancelled()),
            (step_ms, step_ms, true)
        );
    }
}

#[test]
fn a_step_that_the_nodes_share_is_followed_only_on_good_grounds() {
    // At first, then the step; how long the first time held; the nodes; whether it is followed.
    for (first_ms, then_ms, held_ms, nodes, is_followed) in [
        (0, YEAR, MINUTE, 1, false),
        (0, YEAR, MINUTE, 2, true),
        (0, -HOUR, MINUTE, 100, false),
        (0, YEAR, 3 * SECOND, 1, true),
        (YEAR, 0, HOUR, 1, true),
        (-YEAR, 0, HOUR, 1, true),
    ] {
        let mut rig = Rig::start(first_ms);
        let vote = |rig: &Rig, ahead_ms| {
            (0..nodes).for_each(|node| rig.vote(&node.to_string(), ahead_ms).unwrap())
        };
        vote(&rig, first_ms);
        rig.pass(held_ms);
        rig.set_wall(then_ms);
        vote(&rig, then_ms);
        assert_eq!(
            rig.error_ms(),
            if is_followed { then_ms } else { first_ms },
            "{first_ms} {then_ms} {nodes}"
        );
        assert_eq!(rig.clock.wrong_clock().is_none(), is_followed);
    }
}

#[test]
fn servers_keep_the_time_of_the_one_with_the_nodes_and_their_own_once_it_is_gone() {
    let (mut idle, mut busy) = (Rig::start(HOUR), Rig::start(0));
    busy.vote("a", 0).unwrap();
    for _ in 0..3 {
        idle.pass(SECOND);
        busy.stored = idle.stored;
        busy.pass(SECOND);
        idle.stored = busy.stored;
    }
    assert!(idle.error_ms().abs() <= 3 * SECOND && idle.clock.wrong_clock().is_some());
    assert_eq!(busy.error_ms(), 0);
    (0..7).for_each(|_| drop(idle.pass(SECOND)));
    assert_eq!(idle.error_ms(), HOUR);
}

#[test]
fn a_restarted_server_does_not_follow_its_former_self() {
    let (mut before, mut after) = (Rig::start(0), Rig::start(HOUR));
    before.vote("a", 0).unwrap();
    before.pass(SECOND);
    after.stored = before.stored;
    after.pass(SECOND);
    assert_eq!(after.error_ms(), HOUR);
}

#[test]
fn a_few_wrong_nodes_do_not_move_the_server() {
    let rig = Rig::start(0);
    rig.vote("a", 0).unwrap();
    for node in ["a", "b"] {
        rig.vote(node, YEAR).unwrap();
    }
    rig.vote("c", i64::MIN / 2).unwrap();
    assert_eq!(rig.error_ms(), 0);
    assert!(rig.clock.wrong_clock().is_none());
}

#[test]
fn a_server_that_starts_wrong_tells_no_time_until_it_is_set_or_outvoted() {
    let rig = Rig::start(-YEAR);
    assert!(rig.vote("a", 0).unwrap_err().contains("365d behind this node's"));
    rig.set_wall(0);
    assert_eq!((rig.vote("a", 0), rig.error_ms()), (Ok(()), 0));

    let rig = Rig::start(YEAR);
    assert!(rig.vote("a", 0).is_err());
    assert_eq!((rig.vote("b", 0), rig.error_ms()), (Ok(()), 0));
    assert_eq!(rig.clock.wrong_clock().unwrap().agreeing_nodes, 2);
}

#[test]
fn a_lone_node_that_disagrees_is_told_the_time_after_a_wait() {
    let mut rig = Rig::start(0);
    rig.pass(SECOND_OPINION_WAIT);
    assert_eq!((rig.vote("a", DAY), rig.error_ms()), (Ok(()), 0));
    assert!(rig.clock.vote("a", START_MS + DAY, Some(true)).is_err());
    rig.pass(LONG_SECOND_OPINION_WAIT);
    assert_eq!(rig.clock.vote("a", START_MS + DAY, Some(true)), Ok(()));
}

#[test]
fn clocks_that_were_wrong_do_not_outvote_a_server_by_coming_back_first() {
    let rig = Rig::start(0);
    for node in ["a", "b"] {
        assert!(rig.clock.vote(node, START_MS - YEAR, Some(false)).is_err());
    }
    rig.vote("c", 0).unwrap();
    assert_eq!((rig.clock.vote("a", START_MS - YEAR, Some(false)), rig.error_ms()), (Ok(()), 0));
}

#[test]
fn a_node_whose_clock_was_wrong_is_not_told_a_time_that_nothing_confirms() {
    let mut rig = Rig::start(YEAR);
    let vote = |rig: &Rig, node, was_right| rig.clock.vote(node, rig.true_ms(), Some(was_right));
    assert!(vote(&rig, "a", false).unwrap_err().contains("this node's clock has been wrong"));
    assert!(vote(&rig, "b", true).is_err());
    rig.pass(SECOND_OPINION_WAIT);
    assert!(vote(&rig, "a", false).is_err() && rig.vote("new", DAY).is_err());
    rig.set_wall(0);
    assert_eq!((vote(&rig, "a", false), rig.error_ms()), (Ok(()), 0));
}

#[test]
fn the_vote_of_a_node_that_has_gone_lapses() {
    let mut rig = Rig::start(YEAR);
    for node in ["a", "b"] {
        rig.vote(node, YEAR).unwrap();
    }
    rig.clock.note_disconnected("b");
    rig.set_wall(0);
    rig.vote("a", 0).unwrap();
    rig.pass(15 * SECOND);
    assert_eq!(rig.error_ms(), 0);
}

#[test]
fn a_clock_that_is_ahead_for_hours_proves_nothing_and_one_that_stays_is_believed() {
    for mut rig in [Rig::start(YEAR), Rig::start(0)] {
        rig.set_wall(YEAR);
        for hour in 1..=11 {
            let moment = rig.pass(HOUR);
            assert_eq!([moment.steady_ms, moment.proven_ms], [START_MS + hour * HOUR; 2]);
        }
        let moment = (0..13).map(|_| rig.pass(HOUR)).last().unwrap();
        assert_eq!((moment.steady_ms, moment.proven_ms), (START_MS + DAY, moment.now_ms));
    }
}

#[test]
fn steady_time_survives_a_failover_and_follows_another_server() {
    let mut rig = Rig::start(0);
    let older = rig.stored;
    rig.pass(HOUR);
    assert_eq!(rig.clock.advance(older).0.steady_ms, START_MS + HOUR);
    let further = StoreTime { steady_ms: START_MS + DAY, ..older };
    assert_eq!(rig.clock.advance(further).0.steady_ms, START_MS + DAY);
}

#[test]
fn a_standstill_and_a_failed_write_are_outages() {
    let mut rig = Rig::start(0);
    assert_eq!(rig.pass(2 * SECOND).outages.len(), 1);
    assert_eq!(rig.pass(5 * SECOND).outages.last(), Some(&(-5 * SECOND..0)));
    rig.pass(2 * SECOND);
    rig.clock.note_outage(Duration::from_secs(1));
    rig.pass(SECOND);
    rig.clock.note_outage(Duration::from_secs(1));
    assert_eq!(rig.pass(0).outages[1..], [-8 * SECOND..-3 * SECOND, -2 * SECOND..0]);
}
