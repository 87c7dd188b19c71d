use gpuinv_proto::v1::{AssetList, AssetRow, ImportResponse};

use super::{audit::audit, import::Import, list::ListBuilder};
use crate::{
    error::RequestError,
    testing::{Agent, Fixture, address, gpu},
};

/// Lines of cells with commas between them. The first line is the header, and the first column the key.
fn list(text: &str) -> AssetList {
    let mut lines = text.lines().map(|line| line.split(',').map(str::to_owned));
    let columns = lines.next().unwrap().skip(1).collect();
    let rows = Vec::from_iter((2..).zip(lines).map(|(number, mut cells)| AssetRow {
        number,
        key: cells.next().unwrap(),
        values: cells.collect(),
    }));
    AssetList { columns, row_count: rows.len() as u32, lists_nodes: false, rows }
}

fn request(text: &str) -> Import {
    Import { list: list(text), replace_waiting: false, author: "ann".into() }
}

fn run(fixture: &mut Fixture, import: Import) -> Result<ImportResponse, RequestError> {
    let plan = import.plan(&fixture.fleet.ledger)?;
    fixture.change(|draft| import.commit(draft, plan))
}

fn import(fixture: &mut Fixture, text: &str) -> ImportResponse {
    run(fixture, request(text)).unwrap()
}

/// The node n1, with the cards `S-a` and `S-b`.
fn fleet() -> (Fixture, Agent) {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n1", [gpu(0, "a"), gpu(1, "b")]));
    fixture.hear(&mut agent);
    fixture.drain_events();
    (fixture, agent)
}

fn labels(fixture: &Fixture, key: &str) -> String {
    let ledger = &fixture.fleet.ledger;
    let labels = match ledger.node(key) {
        Some(node) => Some(&*node.labels),
        None => ledger.card_labels(ledger.cards_named(key).next().unwrap().id),
    };
    let pairs = labels.into_iter().flatten().map(|(key, value)| format!("{key}={value}"));
    Vec::from_iter(pairs).join(" ")
}

fn problems(fixture: &Fixture, text: &str) -> Vec<String> {
    let found = audit(&fixture.fleet, &list(text), &Default::default(), fixture.now_ms)
        .unwrap()
        .discrepancies;
    let name = |it: &gpuinv_proto::v1::Discrepancy| it.serial.clone().or(it.node.clone()).unwrap();
    found.iter().map(|it| format!("{} {}: {}", name(it), it.problem().name(), it.detail)).collect()
}

#[test]
fn an_import_is_one_revision_with_one_event_a_card_and_repeating_it_writes_nothing() {
    let (mut fixture, _) = fleet();
    let before = fixture.fleet.ledger.revision;
    let text = "serial,asset,owner\ns-A,1,x\nGPU-b,2,\nN1,3,\nS-later,4,y";
    let done = import(&mut fixture, text);
    assert_eq!((done.changed_card_count, done.changed_node_count, done.waiting_count), (2, 1, 1));
    assert_eq!(done.revision, before + 1);
    assert_eq!(
        ["S-a", "S-b", "n1"].map(|it| labels(&fixture, it)),
        ["asset=1 owner=x", "asset=2", "asset=3"]
    );
    assert_eq!(fixture.drain_events(), ["labels", "label.asset", "label.asset"]);
    let again = import(&mut fixture, text);
    assert_eq!((again.revision, again.unchanged_count), (done.revision, 3));
    import(&mut fixture, "serial,asset,owner\nS-a,9,");
    assert_eq!(labels(&fixture, "S-a"), "asset=9 owner=x");
}

#[test]
fn a_damaged_or_repeated_key_refuses_the_whole_list() {
    let (mut fixture, mut agent) = fleet();
    agent.gpus[1].serial = Some("0324711647285".into());
    fixture.hear(&mut agent);
    for (key, cause) in [
        ("1.32E+12", "scientific notation"),
        ("1E+12", "scientific notation"),
        ("1 320 000 000 001", "formatted as a number"),
        ("324711647285", "0324711647285 without its leading zero"),
        ("s-a", "listed twice, first in row 2"),
        ("GPU-a", "listed twice, first in row 2"),
    ] {
        let error = run(&mut fixture, request(&format!("serial,asset\nS-a,1\n{key},2")))
            .unwrap_err()
            .to_string();
        assert!(error.starts_with("row 3: ") && error.contains(cause), "{error}");
    }
    assert_eq!(labels(&fixture, "S-a"), "");
    assert_eq!(import(&mut fixture, "serial,asset\n1E12,1\n10.0.0.1,2").waiting_count, 2);
}

#[test]
fn a_waiting_row_is_applied_once_when_its_card_or_node_arrives() {
    let (mut fixture, _) = fleet();
    import(&mut fixture, "key,asset\nS-c,1\ngpu-d,2\nN2.example.org,3\n42,4");
    import(&mut fixture, "key,owner\nS-c,x\nCH-2,y");
    let mut agent = Agent::new("n2", [gpu(0, "c"), gpu(1, "d"), gpu(2, "e")]);
    agent.node.chassis_serial = Some("CH-2".into());
    fixture.hear(&mut agent);
    assert_eq!(
        ["S-c", "S-d", "S-e", "n2"].map(|key| labels(&fixture, key)),
        ["asset=1 owner=x", "asset=2", "", "asset=3 owner=y"]
    );
    assert_eq!(fixture.events.iter().filter(|event| event.author() == "ann").count(), 4);

    import(&mut fixture, "key,asset\nGPU-c,new");
    agent.gpus[0].driver_version = Some("560.1".into());
    agent.gpus[2].serial = Some("0042".into());
    fixture.hear(&mut agent);
    assert_eq!(["S-c", "GPU-e"].map(|key| labels(&fixture, key)), ["asset=new owner=x", "asset=4"]);
}

#[test]
fn waiting_rows_can_be_replaced() {
    let (mut fixture, _) = fleet();
    import(&mut fixture, "serial,asset\nS-c,1\nS-d,2");
    run(&mut fixture, Import { replace_waiting: true, ..request("serial,owner\nS-d,x") }).unwrap();
    fixture.hear(&mut Agent::new("n2", [gpu(0, "c"), gpu(1, "d")]));
    assert_eq!(["S-c", "S-d"].map(|key| labels(&fixture, key)), ["", "owner=x"]);
}

#[test]
fn what_changes_between_the_plan_and_the_commit_is_not_lost() {
    let (mut fixture, _) = fleet();
    let slow = request("serial,asset\nS-a,1\nS-c,2");
    let [first, second] = [(); 2].map(|()| slow.plan(&fixture.fleet.ledger).unwrap());
    import(&mut fixture, "serial,owner\nS-a,x");
    fixture.change(|draft| slow.commit(draft, first)).unwrap();
    assert_eq!(labels(&fixture, "S-a"), "asset=1 owner=x");

    let (mut other, _) = fleet();
    other.hear(&mut Agent::new("n2", [gpu(0, "c")]));
    other.change(|draft| slow.commit(draft, second)).unwrap();
    assert_eq!(labels(&other, "S-c"), "asset=2");
}

#[test]
fn a_list_that_is_cut_short_or_malformed_is_refused() {
    let build = |list| ListBuilder::new(list)?.finish();
    let good = list("serial,asset\nS-a,1");
    assert_eq!(build(good.clone()), Ok(good.clone()));
    for bad in [
        AssetList { row_count: 2, ..good.clone() },
        AssetList { row_count: 0, ..good },
        list("serial,asset\nS-a"),
        list("serial,asset\n,1"),
        list("serial,a,A\nS-a,1,2"),
        list("serial,asset\nS-a,\u{1b}[2J"),
    ] {
        assert!(matches!(build(bad.clone()), Err(RequestError::Invalid(_))), "{bad:?}");
    }
}

#[test]
fn an_audit_lists_what_is_gone_unlisted_or_elsewhere() {
    let (mut fixture, mut agent) = fleet();
    import(&mut fixture, "node,rack\nn1,A3");
    let right = format!("serial,node,rack,slot\nS-a,N1.example.org,a3,{}\nGPU-b,,,7", address(0));
    assert_eq!(problems(&fixture, &right), [""; 0]);
    assert_eq!(
        problems(&fixture, "serial,node,rack\nS-a,n2,b1\nS-x,n1,a3"),
        [
            "S-a differs: node is n1, not n2; rack is A3, not b1",
            "S-x not_found: has never been seen",
            "S-b not_listed: H100"
        ]
    );
    agent.gpus.pop();
    fixture.hear(&mut agent);
    assert_eq!(problems(&fixture, &right), ["S-b not_found: has left this node"]);
    fixture.hear(&mut Agent::new("n2", []));
    assert_eq!(problems(&fixture, "machine\nn1"), ["n2 not_listed: Server"]);
}

#[test]
fn a_boards_serial_means_all_its_gpus() {
    let (mut fixture, mut agent) = fleet();
    agent.gpus[1].serial = Some("S-a".into());
    fixture.hear(&mut agent);
    assert_eq!(import(&mut fixture, "serial,asset\nS-a,1").changed_card_count, 2);
    assert_eq!(problems(&fixture, &format!("serial,pci\nS-a,{}", address(1))), [""; 0]);
}

#[test]
fn rows_are_listed_until_their_card_or_node_arrives() {
    let (mut fixture, mut agent) = fleet();
    import(&mut fixture, "serial,asset\nS-a,1\nS-d,2\nS-c,3\nn2.example.org,4\n123,5\nCH-1,6");
    let keys = |fixture: &Fixture| {
        let rows = super::waiting::list(&fixture.fleet.ledger).unwrap();
        Vec::from_iter(rows.into_iter().map(|row| row.key)).join(" ")
    };
    assert_eq!(keys(&fixture), "123 ch-1 n2.example.org s-c s-d");
    agent.gpus.extend([gpu(2, "c"), gpu(3, "zero")]);
    agent.gpus[3].serial = Some("0123".into());
    agent.node.chassis_serial = Some("CH-1".into());
    fixture.hear(&mut agent);
    fixture.hear(&mut Agent::new("n2", []));
    assert_eq!(keys(&fixture), "s-d");
}

#[test]
fn a_waiting_row_that_would_bring_too_many_labels_leaves_an_event() {
    let (mut fixture, mut agent) = fleet();
    let header = String::from_iter((0..64).map(|at| format!(",label{at}")));
    import(&mut fixture, &format!("serial{header}\nS-c{}", ",x".repeat(64)));
    import(&mut fixture, "uuid,one_more\nGPU-c,x");
    agent.gpus.push(gpu(2, "c"));
    fixture.hear(&mut agent);
    assert_eq!(labels(&fixture, "S-c").split(' ').count(), 64);
    let event = fixture.events.last().unwrap();
    assert_eq!((event.serial(), event.author()), ("S-c", "ann"));
    assert!(event.summary.contains("not applied: it would have more than 64 labels"), "{event:?}");
}

#[test]
fn a_card_loses_the_labels_of_its_place_in_another_machine_and_not_under_another_name() {
    for (bus, machine, expected) in
        [(0, "first", "asset=1 rack=r1"), (0, "second", "asset=1"), (5, "first", "asset=1")]
    {
        let (mut fixture, mut agent) = fleet();
        agent.node.machine_id = Some("first".into());
        fixture.hear(&mut agent);
        import(&mut fixture, "serial,asset,rack\nS-a,1,r1");
        fixture.wait(gpuinv_model::time::HOUR);
        let mut other = Agent::new("n2", [gpu(bus, "a")]);
        other.node.machine_id = Some(machine.into());
        fixture.hear(&mut other);
        assert_eq!(labels(&fixture, "S-a"), expected, "{bus} {machine}");
    }
}
