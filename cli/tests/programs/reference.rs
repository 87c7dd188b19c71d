//! The manual's tables that come from the programs' own. `UPDATE_DOCS=1` rewrites them.

use std::collections::BTreeMap;

use gpuinv_drivers::{Machine, PciDevice};
use gpuinv_model::docs::{keep_current, table};
use gpuinv_proto::DESCRIPTOR;
use prost::Message;
use prost_types::FileDescriptorSet;
use serde_json::Value;

use crate::support::Site;

/// The numbers of `FileDescriptorProto.enum_type` and `EnumDescriptorProto.value`, for finding comments.
const ENUMS: i32 = 5;
const VALUES: i32 = 2;

#[test]
fn the_manual_has_the_fields() {
    let fields = Site::with_server(None).rows(&["fields"]);
    let row = |field: &Value| {
        let text = |key: &str| field[key].as_str().unwrap_or_default().to_owned();
        let past = if field["past"] == true { "yes" } else { "" };
        [format!("`{}`", text("name")), text("type"), text("unit"), past.to_owned(), text("help")]
    };
    for subject in ["gpu", "node", "port", "job"] {
        let rows = fields.iter().filter(|field| field["subject"] == subject).map(row);
        let text = table(["Field", "Type", "Unit", "Past", "Meaning"], rows);
        keep_current("reference.md", &format!("{subject} fields"), &text);
    }
}

#[test]
fn the_manual_has_the_metrics() {
    let (mut site, machine) = (Site::new(), Machine::new());
    site.start_server_with(&["--dcgm-metrics", "all"]);
    machine.add_nvidia_gpu("0000:3b:00.0");
    machine.write("proc/40/status", "Uid:\t1000\n");
    machine.write("proc/40/cgroup", "0::/system.slice/slurmstepd.scope/job_7/step_0\n");
    machine.set("/nvml/gpus/0/processes", serde_json::json!([{"pid": 40}]));
    let card = PciDevice::new("0000:20:00.0", "15b3:1021", 0x0207);
    machine.plug(card.file("infiniband/mlx5_0/ports/1/state", "4: ACTIVE"));
    let _agent = site.start_agent(&machine, "gpu1");
    // So that the metrics have series, whose labels can be read.
    site.text(&["expect", "gpu1", "--gpus", "2"]);
    site.rows_when(&["health", "--rule", "few_gpus"], |findings| !findings.is_empty());
    site.rows_when(&["jobs"], |jobs| !jobs.is_empty());
    let (all, usual) = (site.metrics(), Site::with_server(None).metrics());

    let helps = all.lines().filter_map(|line| line.strip_prefix("# HELP ")?.split_once(' '));
    let (dcgm, own): (BTreeMap<_, _>, _) = helps.partition(|(name, _)| name.starts_with("DCGM"));
    let own = own.into_iter().map(|(name, help)| [code(name), labels(&all, name), help.to_owned()]);
    keep_current("reference.md", "metrics", &table(["Metric", "Labels", "Meaning"], own));
    let dcgm = dcgm.into_iter().map(|(name, help)| {
        let set = if usual.contains(&format!("# HELP {name} ")) { "default" } else { "all" };
        [code(name), code(set), help.to_owned()]
    });
    keep_current("reference.md", "dcgm", &table(["Metric", "Set", "Meaning"], dcgm));
}

fn code(name: &str) -> String {
    format!("`{name}`")
}

fn labels(page: &str, metric: &str) -> String {
    let find = |name| page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('{'));
    // No one device has every signal, and those of one kind of device have the same labels.
    let like = [("gpuinv_gpu_", "gpuinv_gpu_health"), ("gpuinv_port_", "gpuinv_port_active")];
    let like = like.into_iter().find(|(prefix, _)| metric.starts_with(prefix));
    let series = find(metric).or_else(|| find(like?.1));
    let labels = series.into_iter().flat_map(|series| series.split("\","));
    Vec::from_iter(labels.map(|label| code(label.split_once('=').unwrap().0))).join(", ")
}

#[test]
fn the_manual_has_the_flags() {
    let agent = gpuinv_agent::definition();
    let commands = [
        ("server", &gpuinv_server::definition()),
        ("agent", agent.find_subcommand("run").unwrap()),
    ];
    for (name, command) in commands {
        let rows = command.get_arguments().filter_map(|flag| {
            let value = flag.get_value_names().filter(|_| flag.get_action().takes_values());
            let value = value.map(|names| format!(" {}", names[0])).unwrap_or_default();
            let default = flag.get_default_values().first().filter(|_| !value.is_empty());
            let default = default.map(|it| format!(" [default: {}]", it.display()));
            let help = format!("{}{}", flag.get_help()?, default.unwrap_or_default());
            Some([code(&format!("--{}{value}", flag.get_long()?)), help.replace('~', "\\~")])
        });
        keep_current("operating.md", &format!("{name} flags"), &table(["Flag", "Meaning"], rows));
    }
}

#[test]
fn the_manual_has_the_enumerations_of_the_api() {
    keep_current("hardware.md", "states", &table(["State", "Meaning"], values_of("GpuState")));
    keep_current("queries.md", "events", &table(["Kind", "Meaning"], values_of("EventKind")));
    keep_current(
        "scheduler.md",
        "obstacles",
        &table(["Obstacle", "Meaning"], values_of("Obstacle")),
    );
    keep_current("security.md", "roles", &table(["Role", "May"], values_of("Role")));
}

/// Each value of one of the API's enumerations, with its comment.
fn values_of(enumeration: &str) -> Vec<[String; 2]> {
    let files = FileDescriptorSet::decode(DESCRIPTOR).unwrap().file;
    let found = files.iter().find_map(|file| {
        Some((file, file.enum_type.iter().position(|it| it.name() == enumeration)?))
    });
    let (file, place) = found.unwrap();
    let values = &file.enum_type[place].value;
    let prefix = values[0].name().trim_end_matches("UNSPECIFIED");
    let row = |at: usize| {
        let mut locations = file.source_code_info.iter().flat_map(|info| &info.location);
        let location = locations.find(|it| it.path == [ENUMS, place as i32, VALUES, at as i32]);
        let comment = location.unwrap().leading_comments().trim().trim_end_matches('.');
        let name = values[at].name().trim_start_matches(prefix).to_lowercase();
        [code(&name), comment.replace('\n', "")]
    };
    (1..values.len()).map(row).collect()
}
