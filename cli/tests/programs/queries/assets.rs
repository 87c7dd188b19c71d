//! `import` and `audit`.

use std::{fmt::Write, fs, process::Output};

use gpuinv_test_postgres::Database;
use serde_json::{Value, json};

use super::{column, join};
use crate::support::{Site, complaint};

/// Runs `gpuinv COMMAND FILE FLAGS` on a file with this text.
fn with_file(site: &Site, command: &str, text: &str, flags: &[&str]) -> Output {
    let file = site.machine.path("assets.csv");
    fs::write(&file, text).unwrap();
    site.run(&[&[command, file.to_str().unwrap()], flags].concat())
}

#[track_caller]
fn printed(output: Output, status: i32) -> String {
    assert_eq!(output.status.code(), Some(status), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn nodes_where(site: &Site, filter: &str) -> String {
    column(&site.rows(&["gpus", "-w", filter]), "node").join(" ")
}

const LIST: &str = "GPUs of the lab;;\n\nSerial Number;Asset Tag;Warranty End\n\
                    1650000000001;A-1;28.02.2027\n1650000000002;A-2;1 Mar 2027\n\
                    1650000000003;A-3;none\n";

#[test]
fn rows_label_cards_now_and_those_that_arrive_after_a_restart() {
    for database in [None].into_iter().chain(Database::create().map(Some)) {
        let mut site = Site::with_server(database);
        let _first = join(&site, "gpu1", 1);
        let planned = printed(with_file(&site, "import", LIST, &["--dry-run"]), 0);
        assert!(planned.contains("1650000000001: label.asset_tag: none -> A-1"), "{planned}");
        assert_eq!(nodes_where(&site, "label.asset_tag is known"), "");
        assert_eq!(
            printed(with_file(&site, "import", LIST, &[]), 0),
            "Read 3 rows. Changed the labels of 1 card.\n\
             Kept 2 rows for what has not arrived yet: 1650000000002, 1650000000003\n"
        );

        site.server.take().unwrap().kill();
        site.start_server();
        let waiting = site.rows(&["import", "--waiting"]);
        assert_eq!(column(&waiting, "key"), ["1650000000002", "1650000000003"]);
        assert_eq!(waiting[0]["labels"], json!({"asset_tag": "A-2", "warranty_end": "2027-03-01"}));
        assert!(complaint(site.run(&["import"]), 2).contains("<FILE>"));
        let _others = [join(&site, "gpu2", 2), join(&site, "gpu3", 3)];
        assert_eq!(site.rows(&["import", "--waiting"]).len(), 0);
        for (filter, nodes) in [
            ("label.asset_tag is known", "gpu1 gpu2 gpu3"),
            ("label.warranty_end < 2027-03-01", "gpu1"),
            ("label.warranty_end >= 2027-03-01", "gpu2"),
            ("label.warranty_end = 2027-3-1", "gpu2"),
            ("label.warranty_end != 2027-03-01", "gpu1 gpu3"),
        ] {
            assert_eq!(nodes_where(&site, filter), nodes, "{filter}");
        }
    }
}

#[test]
fn one_bad_row_a_huge_file_or_a_readers_token_changes_nothing() {
    let mut site = Site::with_server(None);
    let _node = join(&site, "gpu1", 1);
    for (row, cause) in [
        ("1,65E+12;A-4;", "row 7: '1,65E+12' is a serial that a spreadsheet has rounded"),
        ("1650000000002;A-4;", "row 7: '1650000000002' is listed twice, first in row 5"),
        ("4;\u{1b}[2J;", "row 7: '4' cannot have its 'asset_tag'"),
    ] {
        let said = complaint(with_file(&site, "import", &format!("{LIST}{row}"), &[]), 2);
        assert!(said.contains(cause), "{said}");
    }
    let huge = site.machine.path("huge.csv");
    fs::File::create(&huge).unwrap().set_len(1 << 40).unwrap();
    assert!(complaint(site.run(&["import", huge.to_str().unwrap()]), 2).contains("32 MiB"));
    site.token = Some(site.create_token(&["--role", "reader"]));
    assert!(complaint(with_file(&site, "import", LIST, &[]), 2).contains("needs a token"));
    assert_eq!(nodes_where(&site, "label.asset_tag is known"), "");
}

#[test]
fn a_list_that_is_larger_than_a_request_may_be_arrives_whole() {
    let site = Site::with_server(None);
    let (mut text, note) = ("serial,note\n".to_owned(), "x".repeat(250));
    (0..20_000).for_each(|card| writeln!(text, "165000{card:07},{note}").unwrap());
    let done = printed(with_file(&site, "import", &text, &["-o", "json"]), 0);
    assert_eq!(serde_json::from_str::<Value>(&done).unwrap()["waiting"], 20_000);
    let _node = join(&site, "gpu1", 19_999);
    assert_eq!(nodes_where(&site, "label.note is known"), "gpu1");
}

#[test]
fn an_audit_lists_each_disagreement_in_every_format() {
    let site = Site::with_server(None);
    let _nodes = [join(&site, "gpu1", 1), join(&site, "gpu2", 2)];
    let right = "serial\thost\tbought\n1650000000001\tGPU1\t1/2/2026\n1650000000002\tgpu2\t\n";
    assert_eq!(printed(with_file(&site, "audit", right, &["-o", "json"]), 0).trim(), "[]");

    let one = "serial\n1650000000001\n";
    for (selection, status) in [(&["gpu1"][..], 0), (&["-w", "node = gpu1"], 0), (&["gpu2"], 1)] {
        let found = printed(with_file(&site, "audit", one, selection), status);
        assert_eq!(found.contains("not_listed"), status == 1, "{found}");
    }

    let misspelt = with_file(&site, "audit", one, &["-w", "node = gup1"]);
    assert!(String::from_utf8_lossy(&misspelt.stderr).contains("nothing matches the filter"));

    let wrong = "serial,node\n1650000000001,gpu2\n=cmd(),gpu1\n";
    let audit = |format| printed(with_file(&site, "audit", wrong, &["-o", format]), 1);
    let rows: Vec<Value> = serde_json::from_str(&audit("json")).unwrap();
    assert_eq!(column(&rows, "serial"), ["1650000000001", "=cmd()", "1650000000002"]);
    assert_eq!(column(&rows, "problem"), ["differs", "not_found", "not_listed"]);
    assert_eq!(
        (&rows[0]["row"], &rows[0]["detail"]),
        (&json!(2), &json!("node is gpu1, not gpu2"))
    );
    assert!(audit("csv").contains("\n'=cmd(),not_found,"));
    assert_eq!(audit("hostlist"), "gpu[1-2]\n");
    assert_eq!(audit("jsonl").lines().count(), 3);
    for format in ["table", "markdown"] {
        assert!(audit(format).contains("node is gpu1, not gpu2"), "{format}");
    }
}

#[test]
fn a_node_is_labelled_by_its_name_or_its_chassis_serial() {
    let site = Site::with_server(None);
    site.machine.write("sys/class/dmi/id/product_serial", "7XK2Q93\n");
    let _agent = site.start_agent(&site.machine, "gpu1");
    site.rows_when(&["nodes", "-w", "chassis_serial = 7XK2Q93"], |nodes| nodes.len() == 1);
    printed(with_file(&site, "import", "Rack,Machine\nA3,GPU1\n", &["--key", "machine"]), 0);
    printed(with_file(&site, "import", "Service Tag,Owner\n7xk2q93,Ann\n", &[]), 0);
    assert_eq!(site.rows(&["nodes", "-w", "label.rack = a3 and label.owner = ann"]).len(), 1);
    let found = printed(with_file(&site, "audit", "node,rack\ngpu1,B1\n", &[]), 1);
    assert!(found.contains("rack is A3, not B1"), "{found}");
}
