//! What wrong clocks and outages may and may not do.

use gpuinv_model::time::{DAY, HOUR, MINUTE, SECOND};
use gpuinv_proto::v1::{AcquireLeaseRequest, CordonRequest, Health, RenewLeaseRequest};

use crate::{
    ingest::batch::{self, Sender},
    ops::{cordons, leases},
    policy::Policy,
    state::{Deadline, Moment},
    testing::*,
};

const YEAR: i64 = 365 * DAY;

fn joined() -> (Fixture, Agent) {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(0, "a"), gpu(1, "b")]));
    fixture.hear(&mut agent);
    (fixture, agent)
}

fn lease(fixture: &mut Fixture, target: &str, ttl_ms: i64) -> String {
    let request =
        AcquireLeaseRequest { targets: vec![target.into()], ttl_ms, ..Default::default() };
    fixture.change(|draft| leases::acquire(draft, request)).unwrap().id
}

fn cordon(fixture: &mut Fixture, ttl_ms: i64) {
    let request = CordonRequest {
        selection: targets(&["n"]),
        reason: "why".into(),
        ttl_ms: Some(ttl_ms),
        ..Default::default()
    };
    fixture.change(|draft| cordons::cordon(draft, request)).unwrap();
}

/// How many leases and cordons are in force.
fn standing(fixture: &Fixture) -> (usize, usize) {
    let ledger = &fixture.fleet.ledger;
    (ledger.leases().count(), ledger.node("n").unwrap().cordon.iter().count())
}

#[test]
fn leases_and_cordons_last_their_length_whatever_the_clock_says_when_they_begin_or_later() {
    for (at_first, later) in [(0, YEAR), (0, -YEAR), (YEAR, 0), (-YEAR, 0)] {
        let (mut fixture, _) = joined();
        fixture.set_clock(at_first);
        lease(&mut fixture, "n/0", 7 * DAY);
        let renewed = lease(&mut fixture, "n/1", HOUR);
        let renewal =
            RenewLeaseRequest { id: renewed, ttl_ms: Some(7 * DAY), ..Default::default() };
        fixture.change(|draft| leases::renew(draft, renewal)).unwrap();
        cordon(&mut fixture, 7 * DAY);
        fixture.set_clock(later);
        fixture.wait(7 * DAY - 1);
        assert_eq!(standing(&fixture), (2, 1), "{at_first} {later}");
        fixture.wait(1);
        assert_eq!(standing(&fixture), (0, 0), "{at_first} {later}");
    }
}

#[test]
fn time_without_a_server_counts_once_it_is_proven() {
    let deadline = Deadline { expires_ms: START_MS + 7 * DAY, clock_lead_ms: 0 };
    let now_ms = START_MS + 8 * DAY;
    let back = Moment { steady_ms: START_MS, proven_ms: START_MS, ..now_ms.into() };
    assert_eq!(back.overdue_ms(deadline), -7 * DAY);
    assert_eq!(Moment { proven_ms: now_ms, ..back }.overdue_ms(deadline), DAY);
}

#[test]
fn after_an_outage_a_holder_has_its_ttl_or_a_minute_to_renew() {
    let (mut fixture, _) = joined();
    lease(&mut fixture, "n/0", 10 * SECOND);
    lease(&mut fixture, "n/1", HOUR);
    let up_since_ms = fixture.now_ms + DAY;
    fixture.outages.push(fixture.now_ms..up_since_ms);
    for (up_ms, left) in
        [(0, 2), (10 * SECOND - 1, 2), (10 * SECOND, 1), (MINUTE - 1, 1), (MINUTE, 0)]
    {
        fixture.wait(up_since_ms + up_ms - fixture.now_ms);
        assert_eq!(standing(&fixture).0, left, "after {up_ms} ms");
    }
}

#[test]
fn a_server_that_keeps_stalling_still_ends_a_dead_holders_lease_and_tells_of_a_dead_node() {
    let (mut fixture, _) = joined();
    lease(&mut fixture, "n/0", 20 * SECOND);
    let mut seen = Vec::new();
    for _ in 0..5 {
        fixture.outages.push(fixture.now_ms + 10_500..fixture.now_ms + 14_000);
        fixture.wait(14 * SECOND);
        let node = fixture.fleet.ledger.node("n").unwrap();
        seen.push((standing(&fixture).0, node.stale, fixture.findings().len()));
    }
    assert_eq!(seen, [(1, false, 0), (1, false, 0), (1, true, 0), (0, true, 1), (0, true, 1)]);
}

#[test]
fn a_node_that_is_not_heard_is_neither_ok_nor_available_before_the_ledger_says_so() {
    let (fixture, _) = joined();
    let node = fixture.fleet.view("n", fixture.now_ms + HOUR).unwrap();
    assert_eq!((node.row().health, node.row().gpus_available), (Health::Warning, 0));
    for gpu in node.slots().map(|slot| node.gpu_message(slot)) {
        assert_eq!((gpu.health(), gpu.available), (Health::Warning, false));
    }
}

#[test]
fn a_time_in_the_future_makes_no_node_fresh_and_locks_none_out() {
    let (mut fixture, mut agent) = joined();
    fixture.set_clock(YEAR);
    fixture.hear(&mut agent);
    fixture.set_clock(0);
    assert!(fixture.fleet.view("n", fixture.now_ms).unwrap().stale);
    fixture.wait(15 * SECOND);
    assert_eq!(fixture.findings(), ["n node_stale"]);

    let mut rebooted = Agent::new("n", agent.gpus);
    rebooted.run = 2;
    let (sender, batch) = (Sender { instance: 2, ..sender("n") }, rebooted.batch([fixture.now_ms]));
    let refusals = fixture.change(|draft| batch::ingest(draft, &Policy::default(), &sender, batch));
    assert_eq!(refusals, Ok(Vec::new()));
    assert_eq!(fixture.findings(), [""; 0]);
}
