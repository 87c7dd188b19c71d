//! The names that scripts can rely on, as the programs themselves tell them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::release::output_of;
use crate::{
    receiver::Receiver,
    support::{Running, Site, complaint},
};

/// Those whose answers depend on the moment, so that only the names in them can be kept.
const LIVE_COMMANDS: [&str; 14] = [
    "gpuinv show gpu1 gpu1/0 -o json",
    "gpuinv place --gpus 1 -o json",
    "gpuinv report idle --for 0s -o json",
    "gpuinv token create --role reader -o json",
    "gpuinv export ansible",
    "gpuinv-agent scan -o json",
    "gpuinv-agent scan --topology -o json",
    "gpuinv-agent opencl -o jsonl",
    "gpuinv-agent features get -d 0 -o json",
    "gpuinv-agent features list -o json",
    "gpuinv-agent features set power_limit_cur 300 -d 0 --dry-run -o json",
    "gpuinv-agent trace -d 0 --csv /dev/null --summary /dev/stdout -- true",
    "gpuinv-agent check -o json",
    "gpuinv lease acquire --gpus 1 -o json",
];

pub(super) fn of_this_version() -> BTreeSet<String> {
    let (mut site, receiver) = (Site::new(), Receiver::new());
    site.start_server_with(&["--dcgm-metrics", "all", "--webhook", &receiver.url()]);
    let mut names = BTreeSet::new();
    for program in ["gpuinv", "gpuinv-agent", "gpuinv-server", "gpuinv-sim"] {
        add_command(&site, &[program], &mut names);
    }
    for field in site.rows(&["fields"]) {
        let words = ["subject", "name", "type", "unit"].map(|key| field[key].as_str());
        names.insert(format!("field {}", Vec::from_iter(words.into_iter().flatten()).join(" ")));
    }
    let complaint = complaint(site.run(&["health", "--rule", "?"]), 2);
    let rules = complaint.trim().rsplit_once("there are ").unwrap().1.split(", ");
    names.extend(rules.map(|rule| format!("rule {rule}")));
    let features = output_of(site.command("gpuinv-agent").args(["features", "list", "-o", "json"]));
    let features: Vec<Value> = serde_json::from_str(&features).unwrap();
    names
        .extend(features.iter().map(|row| format!("feature {}", row["feature"].as_str().unwrap())));

    let _agent = start_node(&site);
    for line in LIVE_COMMANDS {
        let (program, arguments) = line.split_once(' ').unwrap();
        // The stand-in driver cannot pass `check`, which answers all the same.
        let ran = site.command(program).args(arguments.split(' ')).output().unwrap();
        let status = if arguments.starts_with("check") { 2 } else { 0 };
        let said = String::from_utf8_lossy(&ran.stderr);
        assert_eq!(
            (ran.status.code(), ran.stdout.is_empty()),
            (Some(status), false),
            "{line}: {said}"
        );
        for answer in serde_json::Deserializer::from_slice(&ran.stdout).into_iter() {
            add_keys(&format!("{line} "), &answer.unwrap(), &mut names);
        }
    }
    add_keys("webhook ", &receiver.take().1, &mut names);
    let page = site.metrics();
    for (metric, labels) in page.lines().filter_map(|line| line.split_once('{')) {
        let labels = labels.split("\",").filter_map(|label| label.split_once('='));
        names.extend(labels.map(|(label, _)| format!("metric {metric} has {label}")));
    }
    let metrics = page.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    names.extend(metrics.map(|metric| format!("metric {metric}")));
    let lease = site.rows(&["lease", "list"])[0]["id"].take();
    let released = site.json(&["lease", "release", lease.as_str().unwrap()]);
    add_keys("gpuinv lease release -o json ", &released, &mut names);
    names
}

/// One GPU is free. The other is held and idle, and has a finding.
fn start_node(site: &Site) -> Running {
    site.machine.add_nvidia_gpu("0000:3b:00.0");
    site.machine.add_nvidia_gpu("0000:5e:00.0");
    site.machine.push("/nvml/gpus/0/processes", json!({"pid": 40}));
    site.machine.set("/nvml/gpus/0/memory_used", 2_u64 << 30);
    // A short tick may miss its deadline on a busy machine, and then has no samples to name.
    let run = ["run", "--name", "gpu1", "--interval", "4s"];
    let agent = Running::start(site.command("gpuinv-agent").args(run));
    site.rows_when(&["report", "idle", "--for", "0s"], |gpus| !gpus.is_empty());
    site.machine.push("/nvml/gpus/0/xids", 119);
    site.rows_when(&["health"], |findings| !findings.is_empty());
    agent
}

fn add_keys(path: &str, value: &Value, names: &mut BTreeSet<String>) {
    match value {
        Value::Object(entries) => {
            entries.iter().for_each(|(key, value)| add_keys(&format!("{path}.{key}"), value, names))
        }
        Value::Array(items) => items.iter().for_each(|item| add_keys(path, item, names)),
        _ => {}
    }
    names.insert(path.trim_end().to_owned());
}

fn add_command(site: &Site, path: &[&str], names: &mut BTreeSet<String>) {
    let mut command = site.command(path[0]);
    // So that each flag has one line.
    let help = output_of(command.args(&path[1..]).arg("-h").env("COLUMNS", "1000"));
    let shown = path.join(" ");
    let mut heading = "";
    for line in help.lines() {
        match (heading, line.split_whitespace().next()) {
            (_, None) => {}
            _ if !line.starts_with(' ') => heading = line,
            ("Example:" | "Examples:", _) | ("Commands:", Some("help")) => {}
            (_, Some(name)) if heading.to_lowercase().ends_with("commands:") => {
                add_command(site, &[path, &[name]].concat(), names)
            }
            _ => names.extend(offered(line).iter().map(|name| format!("{shown} {name}"))),
        }
    }
    names.insert(shown);
}

/// The flags, variables and values on one line of help.
fn offered(line: &str) -> Vec<String> {
    let (usage, _) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
    let listed = |label: &str| {
        let list = line.split_once(label).and_then(|(_, rest)| rest.split([']', '=']).next());
        list.into_iter().flat_map(|list| list.split(", "))
    };
    let flags = usage.split([' ', ',', '[']).filter(|word| word.starts_with('-'));
    let flags: Vec<_> = flags.map(|flag| flag.trim_end_matches('.')).collect();
    let of_flag = flags.last().map(|flag| format!("{flag} ")).unwrap_or_default();
    let values = listed("[possible values: ").map(|value| format!("{of_flag}{value}"));
    let variables = listed("[env: ").map(|variable| format!("${variable}"));
    let aliases = listed("[alias: ").chain(listed("[aliases: "));
    flags.iter().copied().chain(aliases).map(str::to_owned).chain(variables).chain(values).collect()
}

#[test]
fn a_line_of_help_offers_its_flags_its_variable_and_its_values() {
    let line = "  -o, --out <X>  Or -1 [env: OUT=] [alias: --to] [possible values: a, b]";
    assert_eq!(offered(line), ["-o", "--out", "--to", "$OUT", "--out a", "--out b"]);
}
