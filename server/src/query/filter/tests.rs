use gpuinv_proto::v1::{OpenclProfile, OpenclView, Subject};

use super::Filter;
use crate::{
    query::{Catalogue, Row, tests::unlike_nodes},
    state::record::{Profile, Record},
    testing::Cluster,
};

/// The first GPU of `n0` has OpenCL properties.
fn cluster() -> Cluster {
    let mut cluster = unlike_nodes();
    let properties = [
        ("CL_DEVICE_MAX_COMPUTE_UNITS", "132"),
        ("CL_DEVICE_LOCAL_MEM_SIZE", "49152"),
        ("CL_DEVICE_IMAGE_SUPPORT", "CL_TRUE"),
        ("CL_DEVICE_EXTENSIONS", "cl_khr_fp64 cl_khr_icd"),
    ];
    let properties = properties.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    let profile = Record::Profile(Profile { hash: 7, profile: OpenclProfile { properties } });
    cluster.fixture.change(|draft| draft.revise(|draft| draft.put(0, profile)));
    cluster.agents[0].gpus[0].opencl.push(OpenclView { profile: 7, ..OpenclView::default() });
    cluster.tick();
    cluster
}

/// The nodes whose first GPU matches.
fn matches(cluster: &Cluster, text: &str) -> Result<String, String> {
    let fleet = &cluster.fixture.fleet;
    let catalogue = Catalogue { ledger: &fleet.ledger, subject: Subject::Gpus, ledger_only: false };
    let filter = Filter::parse(text, catalogue)?;
    let nodes = fleet.views(cluster.fixture.now_ms).filter(|node| {
        let gpu = node.gpu_row(&node.state.slots[0]);
        filter.matches(Row { gpu: Some(&gpu), ..Row::new(&fleet.ledger, &node.row()) })
    });
    Ok(Vec::from_iter(nodes.map(|node| node.name)).join(" "))
}

/// The filters of each case are separated by semicolons.
#[track_caller]
fn assert_matches(cases: &[(&str, &str)]) {
    let cluster = cluster();
    for (nodes, filters) in cases {
        for filter in filters.split(';') {
            assert_eq!(matches(&cluster, filter).as_deref(), Ok(*nodes), "{filter}");
        }
    }
}

#[test]
fn takes_what_people_type() {
    assert_matches(&[
        (
            "n1",
            "model ~ a100; MODEL~A100; model =~ 'a100 pcie'; model contains \"A100\"; model ~ “a100”",
        ),
        (
            "n1",
            "model = 'nvidia a100 pcie'; model != h100; model <> H100; model !~ h100; model is not h100",
        ),
        (
            "n0",
            "model == h100 && temp > 50; model=h100 AND util>=90%; temp = 70°C & !stale; power > 0.5 kW",
        ),
        (
            "n0 n1",
            "temp < 40 || temp > 60; temp<=30 Or temp>=70; temp in (30, 70); temp in [30,70]; temp = 30-70",
        ),
        (
            "n0 n1 n2",
            "; not stale; stale = no; stale == FALSE; available != busy; state = OK; health < warning",
        ),
        (
            "n0 n1 n2",
            "pci = 00:00.0; pci = 00000000:00:00.0; sources = nvml; product = server; interval = 10s",
        ),
        (
            "n0 n1 n2",
            "last_seen < 10 min ago; last_seen > 2020-01-01 12:00; last_seen > 2020-01-01T00:00:00Z",
        ),
    ]);
}

#[test]
fn and_binds_tighter_than_or_and_not_tightest() {
    assert_matches(&[
        ("n0", "node = n0 or node = n1 and stale; not node = n1 and temp > 0"),
        ("", "(node = n0 or node = n1) and stale"),
        ("n2", "not (node = n0 or node = n1); not not node = n2"),
    ]);
}

#[test]
fn sizes_are_equal_as_they_are_sold_and_ordered_exactly() {
    assert_matches(&[
        (
            "n0",
            "memory = 80GB; memory = 80 GiB; memory == 80g; memory = 81559MiB; memory >= 80GB; memory > 75 gib",
        ),
        ("n1", "memory = 40GB; memory <= 40GiB; memory = 42949672960; memory in 32GiB-48GiB"),
        ("", "memory >= 80GiB; memory = 79GiB; memory = 80.0GiB"),
    ]);
}

#[test]
fn versions_compare_in_the_parts_that_were_typed() {
    assert_matches(&[
        ("n0", "driver > 550.90; driver >= 550.127; driver = 550.127.5"),
        ("n1", "driver < 550.90; driver <= 550.54; driver in (535, 550.54)"),
        ("n0 n1", "driver = 550; driver = r550; driver = 550.x; driver < 1000"),
    ]);
}

#[test]
fn host_lists_labels_and_opencl_properties() {
    assert_matches(&[
        (
            "n0 n2",
            "node in n[0,2]; node in N[0, 2-9]; node in n0,n2; node = 'n0,n2'; node not in (n1); node in[n0,n2]",
        ),
        ("n0", "label.rack = R9; labels.Rack < r10; label.rack in r[1-9]; label.rack != r10"),
        (
            "n0",
            "opencl.max_compute_units > 100; CL_DEVICE_MAX_COMPUTE_UNITS = 132; opencl.image_support",
        ),
        ("n0", "opencl.local_mem_size >= 48KiB; opencl.extensions ~ fp64"),
        (
            "n0",
            "model ~ h100 and memory >= 75GiB and driver < 560.90 and node in n[0-127] and not stale",
        ),
    ]);
}

#[test]
fn an_unknown_value_matches_neither_a_comparison_nor_its_opposite() {
    assert_matches(&[
        (
            "n0 n1",
            "temp != 5; not temp = 5; temp <= 99; not (temp > 99); temp not in (1, 2); driver !~ x",
        ),
        (
            "n0 n1",
            "label.rack != x; label.rack not in x[1-2]; not (temp > 99 or stale); temp is known; temp != null",
        ),
        (
            "n2",
            "temp is unknown; temp = null; driver is null; label.rack is none; temp is not known",
        ),
        ("n0 n2", "temp > 50 or node = n2; temp in (70, unknown)"),
        ("", "mig; not mig; label.zone = a; label.zone != a; label.rack > 5; label.rack <= 5"),
    ]);
}

#[test]
fn each_mistake_is_marked_and_explained() {
    let cluster = cluster();
    // The place that must be marked stands between « and ».
    for (filter, cause) in [
        ("stale and «memroy» > 1GiB", "did you mean 'memory'?"),
        ("«temperature» > 80", "did you mean 'temp'?"),
        ("«rack» = r9", "did you mean 'label.rack'?"),
        ("«opencl.extensoins» ~ x", "did you mean 'extensions'?"),
        ("«zzz» = 1", "`gpuinv fields` lists them"),
        ("temp > «hot»", "a number of °C"),
        ("model ~ é and temp > «80 W»", "a number of °C"),
        ("index = «one»", "'index' is a number"),
        ("idle_for > «5 parsecs»", "a length of time"),
        ("memory > «80»", "such as 80GiB"),
        ("memory > «80 furlongs»", "no unit of size"),
        ("memory = «big»", "is a size"),
        ("temp = «80-60»", "runs backwards"),
        ("temp ~ «8»", "compare it with =, < or >"),
        ("driver < «new»", "is a version"),
        ("driver < «80GiB»", "is a version"),
        ("model > «h100»", "has no order"),
        ("stale = «maybe»", "true or false"),
        ("state = «mising»", "did you mean 'missing'?"),
        ("health = «bad»", "one of ok, warning, critical"),
        ("model = «*h100*»", "write model ~ h100"),
        ("model ~ «'h100|a100'»", "takes no pattern"),
        ("processes = «python»", "holds records"),
        ("node ~ «n[0-1]»", "write node in n[0-1]"),
        ("node in «n[3-1]»", "runs backwards"),
        ("last_seen < «10m»", "write '10m ago'"),
        ("last_seen = «2026-03-01»", "compare it with < or >"),
        ("model ~ «'»h100", "add a '"),
        ("model ~ nvidia «h100»", "put text with spaces in quotes"),
        ("stale«)»", "closes nothing"),
        ("(stale« »", "expected 'and', 'or' or ')'"),
        ("index in (1 «2»)", "expected ',' or ')'"),
        ("model «h100»", "expected a comparison after 'model'"),
        ("model = «and» stale", "expected a value for 'model'"),
        ("stale and« »", "expected a field's name"),
    ] {
        let [before, marked, after] = Vec::from_iter(filter.split(['«', '»']))[..] else {
            panic!()
        };
        let text = format!("{before}{marked}{after}");
        let complaint = matches(&cluster, text.trim_end()).unwrap_err();
        let (reason, place) = complaint.split_once('\n').unwrap();
        let [indent, marks] = [before, marked].map(|part| part.chars().count());
        assert!(reason.contains(cause), "{complaint}");
        assert_eq!(
            place,
            format!("  {}\n  {}{}", text.trim_end(), " ".repeat(indent), "^".repeat(marks))
        );
    }
}

#[test]
fn length_depth_and_work_are_limited() {
    let cluster = cluster();
    let nested = |depth| format!("{}stale{}", "(".repeat(depth), ")".repeat(depth));
    assert_eq!(matches(&cluster, &nested(31)).as_deref(), Ok(""));
    for (filter, cause) in [
        (nested(4000), "at most 32 deep"),
        ("!".repeat(8000), "at most 32 deep"),
        (" ".repeat(9000), "at most 8192 bytes"),
        ("mig or ".repeat(300) + "mig", "at most 256 tests"),
        ("node in a[1-40000], b[1-40000]".to_owned(), "too many nodes"),
    ] {
        let complaint = matches(&cluster, &filter).unwrap_err();
        assert!(complaint.contains(cause) && complaint.len() < 400, "{complaint}");
    }
}

#[test]
fn the_past_has_no_samples() {
    let ledger = &cluster().fixture.fleet.ledger;
    let parse =
        |text| Filter::parse(text, Catalogue { ledger, subject: Subject::Gpus, ledger_only: true });
    assert!(parse("available and driver < 550").is_ok());
    assert!(parse("temp > 80").err().unwrap().contains("has no past"));
}

#[test]
fn any_text_gives_a_filter_or_a_marked_mistake() {
    const PIECES: &str = "model temp memory driver node last_seen stale pci label. label.rack opencl. \
        cl_ idle_for and or not in is unknown ago = != < >= ~ ( ) [ ] , ' \" ‘ ’ - . * / : 0 80 1e999 \
        99999999999999999999 GiB d n[ 0-2] é İ 😀 \u{1b} \0 \u{a0}";
    let pieces = Vec::from_iter(PIECES.split(' '));
    let (cluster, mut rng, mut accepted) = (cluster(), fastrand::Rng::with_seed(1), 0);
    for _ in 0..10_000 {
        let mut text = String::new();
        // Most random texts would fail at their first word.
        if rng.u8(..4) > 0 {
            text =
                format!("{} {} ", pieces[rng.usize(..13)], ["=", "<", "~", "in"][rng.usize(..4)]);
        }
        for _ in 0..rng.usize(1..8) {
            text += pieces[rng.usize(..pieces.len())];
            text += ["", " "][rng.usize(..2)];
        }
        match matches(&cluster, &text) {
            Ok(_) => accepted += 1,
            Err(complaint) => {
                let is_plain = !complaint.contains(['\u{1b}', '\0']);
                assert!(
                    is_plain && complaint.lines().count() == 3 && complaint.ends_with('^'),
                    "{text:?}"
                );
            }
        }
    }
    assert!(accepted > 100, "{accepted}");
}

#[test]
fn two_fields_of_one_kind_can_be_compared() {
    assert_matches(&[
        ("n0 n1", "memory = MEMORY; temp >= temp; driver = driver"),
        ("n0 n1 n2", "gpus_ok = gpu_count; gpus_ok <= gpu_count; stale = leased; model != node"),
        ("", "gpus_ok < gpu_count; gpus_ok != gpu_count; power_limit < power_limit_default"),
        (
            "",
            "not power_limit < power_limit_default; model = model; link_ber > 1e-9; link_ber = 1E-9",
        ),
    ]);
    let error = matches(&cluster(), "temp > power").unwrap_err();
    assert!(error.starts_with("'temp' and 'power' differ in type or unit"), "{error}");
}
