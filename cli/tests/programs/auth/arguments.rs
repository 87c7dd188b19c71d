//! No page, script, help text or message advises putting a token among a program's arguments, which
//! every user of the machine can read.

use std::{fs, path::Path};

/// Tests may use `--token`.
const SKIPPED: [&str; 2] = ["tests", "tests.rs"];
/// The folders of what users read and run. A checkout may hold others that are no part of the project.
const FOLDERS: &str = "agent cli deploy docs examples model proto scripts server sim terminal";

fn exposes_a_token(line: &str) -> bool {
    let after = |text: &'static str| line.split(text).skip(1);
    let before = |text: &'static str| line.match_indices(text).map(|(at, _)| &line[..at]);
    // Prose may name the flag, as `--token`, and so may its row in a table of flags.
    let with_flag = after("--token").any(|rest| !rest.starts_with(['-', '`']))
        && !line.starts_with("| `--token TOKEN` |");
    // A shell expands these before the program starts. In single quotes, grpcurl does.
    let in_header = before("Bearer ").any(|start| {
        let option = start.rsplit_once("-H ").or(start.rsplit_once("--header "));
        option.is_some_and(|(_, header)| !header.starts_with('\'') || !line.contains("Bearer ${"))
    });
    // An assignment is an argument too, when another program is to make it.
    let as_assignment = before("GPUINV_TOKEN=").any(|start| {
        start
            .split([' ', '`'])
            .any(|word| ["sudo", "env", "ssh", "pdsh", "-e", "--env"].contains(&word))
    });
    with_flag || in_header || as_assignment || line.contains("--from-literal=token")
}

fn collect_exposures(path: &Path, found: &mut Vec<String>) {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap().map(Result::unwrap);
        for entry in entries.filter(|entry| !SKIPPED.iter().any(|name| entry.file_name() == *name))
        {
            collect_exposures(&entry.path(), found);
        }
    } else if let Ok(text) = fs::read_to_string(path) {
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = (1..).zip(code.lines()).filter(|(_, line)| exposes_a_token(line));
        found.extend(lines.map(|(number, line)| format!("{}:{number}: {line}", path.display())));
    }
}

#[test]
fn no_line_of_the_project_puts_a_token_among_arguments() {
    let mut found = Vec::new();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let entries = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path());
    let folders = FOLDERS.split(' ').map(|name| root.join(name));
    for path in entries.filter(|path| path.is_file()).chain(folders) {
        assert!(path.exists(), "{}", path.display());
        collect_exposures(&path, &mut found);
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn each_way_to_expose_a_token_is_noticed() {
    for line in [
        "gpuinv-agent run --server head --token gpuinv_…",
        r#"command: [gpuinv-agent, run, "--token=$(TOKEN)"]"#,
        "this server needs a token; give --token",
        r#"curl -H "Authorization: Bearer $GPUINV_TOKEN" https://head:7470/metrics"#,
        "grpcurl -H 'authorization: Bearer gpuinv_…'",
        "sudo GPUINV_TOKEN=gpuinv_… gpuinv-agent run",
        "docker run -e GPUINV_TOKEN=$token gpuinv",
        "kubectl create secret generic gpuinv-agent --from-literal=token=gpuinv_…",
    ] {
        assert!(exposes_a_token(line), "{line}");
    }
    for line in [
        "GPUINV_TOKEN=gpuinv_… gpuinv-agent run --token-file join.token",
        "grpcurl -expand-headers -H 'authorization: Bearer ${GPUINV_TOKEN}'",
    ] {
        assert!(!exposes_a_token(line), "{line}");
    }
}
