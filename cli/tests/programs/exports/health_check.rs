//! The HealthCheckProgram in `deploy/`, with stand-ins for Slurm's commands.

use std::{fs, process::Command};

use tempfile::TempDir;

use super::fleets::write_script;

pub(super) const SCRIPT: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/slurm/gpuinv-health-check");
const OURS: &str = "drained|gpuinv: critical: Xid 79";

/// The arguments that scontrol gets, when the agent answers so and sinfo shows this state and reason.
fn orders(status: i32, answer: &str, standing: &str) -> Vec<String> {
    let folder = TempDir::new().unwrap();
    let path = |name| folder.path().join(name);
    write_script(&path("gpuinv-agent"), &format!("echo '{answer}'; exit {status}"));
    write_script(&path("sinfo"), r#"printf '%s\n' "$STANDING" "$STANDING""#);
    write_script(&path("scontrol"), r#"printf '%s\n' "$@""#);
    let settings = format!("PATH={}:$PATH\n", folder.path().display());
    fs::write(path("settings"), settings).unwrap();
    let mut script = Command::new(SCRIPT);
    script.env_clear().env("GPUINV_HEALTH_SETTINGS", path("settings"));
    script.envs([("SLURMD_NODENAME", "gpu1"), ("STANDING", standing)]);
    let output = script.output().unwrap();
    assert_eq!(output.status.success(), !standing.is_empty(), "{output:?}");
    assert_eq!(output.stderr.is_empty(), !standing.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(Into::into).collect()
}

#[test]
fn a_critical_finding_or_a_cordon_drains_the_node() {
    for (answer, standing, reason) in [
        ("critical: Xid 79", "mixed|none", "critical: Xid 79"),
        ("cordoned: fans", "idle|none", "cordoned: fans"),
        ("cordoned: fans", OURS, "cordoned: fans"),
        ("critical: \"$(id)\"\t*\nState=DOWN", "allocated|none", "critical: $(id)*"),
    ] {
        let reason = format!("Reason=gpuinv: {reason}");
        assert_eq!(
            orders(2, answer, standing),
            ["update", "NodeName=gpu1", "State=DRAIN", &reason]
        );
    }
    assert_eq!(orders(2, "critical: Xid 79", OURS), [""; 0]);
}

#[test]
fn only_a_node_that_it_drained_is_undrained() {
    for (status, answer) in [(0, "ok"), (1, "warning: slow link")] {
        for standing in [OURS, "draining|gpuinv: cordoned: a|b"] {
            let orders = orders(status, answer, standing);
            assert_eq!(orders, ["update", "NodeName=gpu1", "State=UNDRAIN"]);
        }
        for standing in ["idle|none", "down*|gpuinv: critical: Xid 79"] {
            assert_eq!(orders(status, answer, standing), [""; 0], "{standing}");
        }
    }
}

#[test]
fn somebody_elses_reason_stays() {
    for standing in
        ["drained|disk", "draining|see|gpuinv: x", "down|Not responding", "inval|gres", ""]
    {
        assert_eq!(orders(0, "ok", standing), [""; 0], "{standing}");
        assert_eq!(orders(2, "critical: Xid 79", standing), [""; 0], "{standing}");
    }
}

#[test]
fn an_unclear_answer_changes_nothing() {
    for (status, answer) in [
        (3, "unknown: the node is stale"),
        (2, "error: unrecognized subcommand"),
        (2, ""),
        (3, "critical: Xid 48"),
        (0, "critical: Xid 48"),
        (0, ""),
        (1, "ok"),
        (127, ""),
    ] {
        for standing in ["idle|none", OURS] {
            assert_eq!(orders(status, answer, standing), [""; 0], "{status} {answer}");
        }
    }
}
