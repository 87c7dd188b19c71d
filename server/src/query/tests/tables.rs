//! Columns, sorting, limits and groups.

use gpuinv_model::Table;
use gpuinv_proto::v1::{QueryRequest, Source, SourceReport, Subject};

use super::{choose, lines, matching, unlike_nodes, words};
use crate::{query::table, testing::Cluster};

fn gpus(columns: &str, sort: &str, group_by: &str) -> QueryRequest {
    QueryRequest {
        subject: Subject::Gpus.into(),
        columns: words(columns),
        sort: words(sort),
        group_by: words(group_by),
        ..QueryRequest::default()
    }
}

fn ask(cluster: &Cluster, request: QueryRequest) -> Result<Vec<String>, String> {
    let selected = choose(cluster, request.selection.clone(), request.subject());
    let (columns, rows) =
        table(&cluster.fixture.fleet, &selected, &request, cluster.fixture.now_ms)?;
    Ok(lines(Table { columns, rows: rows.collect() }))
}

#[test]
fn sorting_knows_types_and_puts_the_unknown_last_either_way() {
    let cluster = unlike_nodes();
    for (sort, nodes) in [
        ("temp", "n1 n1 n0 n0 n2"),
        ("-temp", "n0 n0 n1 n1 n2"),
        ("TEMP:desc", "n0 n0 n1 n1 n2"),
        ("driver", "n1 n1 n0 n0 n2"),
        ("-label.rack", "n1 n1 n0 n0 n2"),
        ("index -node", "n2 n1 n0 n1 n0"),
    ] {
        assert_eq!(ask(&cluster, gpus("node", sort, "")).unwrap()[1..], words(nodes), "{sort}");
    }
}

#[test]
fn the_limit_is_taken_after_sorting_and_a_column_appears_once() {
    let request = QueryRequest { limit: Some(1), ..gpus("serial Temp temp", "temp -index", "") };
    assert_eq!(ask(&unlike_nodes(), request).unwrap(), ["serial|temp", "S-1.1|30"]);
}

#[test]
fn vbioses_sort_as_hexadecimal_and_any_texts_sort_in_one_order() {
    let sorted = ["A", "10", "96.00.9F", "96.00.A0", "96.00.100", "20x"];
    for turn in 0..sorted.len() {
        let mut cluster = Cluster::new(1, sorted.len() as u8);
        for (gpu, vbios) in cluster.agents[0].gpus.iter_mut().zip(sorted.iter().cycle().skip(turn))
        {
            gpu.vbios = Some((*vbios).into());
        }
        cluster.tick();
        assert_eq!(ask(&cluster, gpus("vbios", "vbios", "")).unwrap()[1..], sorted);
    }
}

#[test]
fn the_maximum_of_a_field_sorts_as_the_field_does() {
    let mut cluster = Cluster::new(2, 1);
    for (agent, vbios) in cluster.agents.iter_mut().zip(["10", "A"]) {
        agent.gpus[0].vbios = Some(vbios.into());
    }
    cluster.tick();
    let rows = ask(&cluster, gpus("max(vbios)", "max(vbios)", "node")).unwrap();
    assert_eq!(rows[1..], ["n1|A", "n0|10"]);
}

#[test]
fn groups_are_counted_and_summed_over_what_is_known() {
    let cluster = unlike_nodes();
    assert_eq!(
        ask(&cluster, gpus("", "", "label.rack label.rack")).unwrap(),
        ["label.rack|count", "r9|2", "r10|2", "|1"]
    );
    assert_eq!(
        ask(&cluster, gpus("count COUNT(*) avg(temp) sum(power) max(driver)", "-count", "model"))
            .unwrap(),
        [
            "model|count|avg(temp)|sum(power)|max(driver)",
            "H100|3|70|1200|550.127.05",
            "NVIDIA A100 PCIe|2|30|120|550.54.15"
        ]
    );
    assert_eq!(ask(&cluster, gpus("sum(util) sum(available)", "", "node")).unwrap()[3], "n2||1");
}

#[test]
fn a_node_matches_when_one_of_its_gpus_passes_the_whole_filter() {
    let nodes = |filter| {
        let request = QueryRequest {
            subject: Subject::Nodes.into(),
            selection: matching(filter),
            ..gpus("name gpu_count", "", "")
        };
        ask(&unlike_nodes(), request).unwrap().split_off(1)
    };
    assert_eq!(nodes("index = 1 and model ~ h100"), ["n0|2"]);
    assert_eq!(nodes("index = 1 and index = 0"), [""; 0]);
}

#[test]
fn a_wrong_column_says_what_would_do() {
    let of_nodes = QueryRequest { subject: Subject::Nodes.into(), ..gpus("temp", "", "") };
    for (request, cause) in [
        (gpus("tmep", "", ""), "did you mean 'temp'?"),
        (gpus("", "-powr", ""), "did you mean 'power'?"),
        (gpus("temp", "", "model"), "write max(temp)"),
        (gpus("sum(driver)", "", "model"), "'driver' is no number"),
        (gpus("median(temp)", "", "model"), "use sum, avg, min or max"),
        (gpus(&"temp ".repeat(300), "", ""), "at most 256 fields"),
        (of_nodes, "is a GPU's field"),
    ] {
        let complaint = ask(&unlike_nodes(), request).unwrap_err();
        assert!(complaint.contains(cause), "{complaint}");
    }
}

#[test]
fn a_field_has_one_value_whichever_others_are_asked_for() {
    let mut cluster = unlike_nodes();
    let sysfs = SourceReport { source: Source::Sysfs.into(), ..SourceReport::default() };
    cluster.agents[0].node.sources = vec![sysfs];
    cluster.agents[0].status.source_durations_ms = [("sysfs".to_owned(), 7)].into();
    cluster.tick();
    for subject in [Subject::Gpus, Subject::Nodes] {
        let (fleet, selected) = (&cluster.fixture.fleet, choose(&cluster, None, subject));
        let of = |columns: &str| {
            let request = QueryRequest { subject: subject.into(), ..gpus(columns, "", "") };
            let (columns, rows) =
                table(fleet, &selected, &request, cluster.fixture.now_ms).unwrap();
            Table { columns, rows: rows.collect() }
        };
        let all = of("");
        for (at, column) in all.columns.iter().enumerate() {
            let together: Vec<_> = all.rows.iter().map(|row| vec![row[at].clone()]).collect();
            assert_eq!(of(&column.name).rows, together, "{}", column.name);
        }
    }
}
