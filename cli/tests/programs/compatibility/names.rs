//! The names that scripts can rely on, as the programs themselves tell them.

use std::collections::BTreeSet;

use super::release::output_of;
use crate::support::Site;

pub(super) fn of_this_version() -> BTreeSet<String> {
    let mut site = Site::new();
    site.start_server_with(&["--dcgm-metrics", "all"]);
    let mut names = BTreeSet::new();
    for program in ["gpuinv", "gpuinv-agent", "gpuinv-server", "gpuinv-sim"] {
        add_command(&site, &[program], &mut names);
    }
    for field in site.rows(&["fields"]) {
        let words = ["subject", "name", "type", "unit"].map(|key| field[key].as_str());
        names.insert(format!("field {}", Vec::from_iter(words.into_iter().flatten()).join(" ")));
    }
    let page = site.metrics();
    let metrics = page.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    names.extend(metrics.map(|metric| format!("metric {metric}")));
    names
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
            ("Commands:", Some(name)) => add_command(site, &[path, &[name]].concat(), names),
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
