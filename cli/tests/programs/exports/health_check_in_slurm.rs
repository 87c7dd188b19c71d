//! The HealthCheckProgram in `deploy/`, with a real slurmctld and slurmd.

use std::{fs, path::Path};

use gpuinv_drivers::wait_until;

use super::{
    fleets::{joined, two_sockets, write_script},
    health_check::SCRIPT,
    slurm_cluster::{Cluster, Setup},
};
use crate::support::program;

const OK: &str = "echo ok";
const CRITICAL: &str = "echo critical: Xid 79; exit 2";
const UNKNOWN: &str = "echo unknown: no fresh report; exit 3";
const DRAINED: &str = "drained|gpuinv: critical: Xid 79";

fn write_settings(setup: &Setup, programs: &Path, state_dir: &Path) {
    let settings = format!(
        "PATH={}:$PATH\nSLURM_CONF={}\nGPUINV_STATE_DIR={}\n",
        programs.display(),
        setup.path("slurm.conf").display(),
        state_dir.display()
    );
    fs::write(setup.path("default/gpuinv-health-check"), settings).unwrap();
}

/// A cluster in which only [`check`] runs the script, with a stand-in for the agent.
fn idle_cluster() -> Option<Cluster> {
    let setup = Setup::new()?;
    write_settings(&setup, &setup.path(""), Path::new("unused"));
    Some(setup.start("NodeName=gpu1"))
}

/// Runs the script once, in the environment that slurmd gives it, and returns the node's state.
#[track_caller]
fn check(cluster: &mut Cluster, agent: &str) -> String {
    write_script(&cluster.setup.path("gpuinv-agent"), agent);
    assert_eq!(cluster.run(&format!("env -i SLURMD_NODENAME=gpu1 '{SCRIPT}'")), "");
    cluster.state()
}

#[track_caller]
fn update(cluster: &mut Cluster, settings: &str) {
    assert_eq!(cluster.run(&format!("scontrol update NodeName=gpu1 {settings}")), "");
}

/// A reboot stays pending while a job holds the node.
fn occupy(cluster: &mut Cluster) {
    assert!(cluster.run("salloc --no-shell --ntasks=1").contains("Granted"));
}

#[test]
fn a_pending_reboot_outlasts_the_drain() {
    let Some(mut cluster) = idle_cluster() else { return };
    occupy(&mut cluster);
    assert_eq!(check(&mut cluster, CRITICAL), "draining|gpuinv: critical: Xid 79");
    assert_eq!(cluster.run("scontrol reboot gpu1"), "");
    assert_eq!(check(&mut cluster, CRITICAL), "draining@|gpuinv: critical: Xid 79");
    assert!(check(&mut cluster, OK).starts_with("mixed@|"));
    assert_eq!(check(&mut cluster, CRITICAL), "draining@|gpuinv: critical: Xid 79");
}

#[test]
fn a_node_that_is_down_and_drained_stays_down() {
    let Some(mut cluster) = idle_cluster() else { return };
    assert_eq!(check(&mut cluster, CRITICAL), DRAINED);
    update(&mut cluster, "State=DOWN Reason='gpuinv: critical: Xid 79'");
    assert_eq!(cluster.state(), DRAINED, "sinfo hides that it is down");
    for agent in [OK, OK, CRITICAL] {
        assert!(check(&mut cluster, agent).starts_with("down|"), "{agent}");
    }
}

#[test]
fn what_an_administrator_did_stays() {
    let Some(mut cluster) = idle_cluster() else { return };
    let assert_stays = |cluster: &mut Cluster, state: &str| {
        for agent in [OK, CRITICAL, OK] {
            assert_eq!(check(cluster, agent), state, "{agent}");
        }
    };
    occupy(&mut cluster);
    assert_eq!(cluster.run("scontrol reboot ASAP gpu1"), "");
    assert_stays(&mut cluster, "draining@|Reboot ASAP");
    assert_eq!(cluster.run("scontrol cancel_reboot gpu1 && scancel --me"), "");
    for (order, state) in [("DRAIN", "drained|psu"), ("FAIL", "fail|psu"), ("DOWN", "drained|psu")]
    {
        cluster.wait_for_state("idle|");
        assert_eq!(check(&mut cluster, CRITICAL), DRAINED);
        update(&mut cluster, &format!("State={order} Reason=psu"));
        assert_stays(&mut cluster, state);
        update(&mut cluster, "State=RESUME");
    }
}

#[test]
fn without_a_verdict_the_node_stays_as_it_is() {
    let Some(mut cluster) = idle_cluster() else { return };
    let no_agent = format!(r#"exec '{}' "$@""#, program("gpuinv-agent").display());
    for (verdict, state) in [(CRITICAL, DRAINED), (OK, "idle|")] {
        for agent in [verdict, UNKNOWN, &no_agent] {
            assert!(check(&mut cluster, agent).starts_with(state), "{verdict}, then {agent}");
        }
    }
}

#[test]
fn slurmd_runs_it_and_follows_a_real_agent_until_the_server_is_gone() {
    let Some(setup) = Setup::new() else { return };
    let machine = two_sockets();
    let (mut site, _agent) = joined(&machine);
    let (agent, state_dir) = (program("gpuinv-agent"), machine.path("home/gpuinv/agent"));
    write_settings(&setup, agent.parent().unwrap(), &state_dir);
    let (wrapper, runs) = (setup.path("health-check"), setup.path("runs"));
    write_script(&wrapper, &format!("'{SCRIPT}'; echo >>'{}'", runs.display()));
    let more =
        format!("HealthCheckProgram={}\nHealthCheckInterval=1\nNodeName=gpu1", wrapper.display());
    let mut cluster = setup.start(&more);

    site.text(&["cordon", "gpu1", "--reason", "fans"]);
    cluster.wait_for_state("drained|gpuinv: cordoned: fans");
    site.text(&["uncordon", "gpu1"]);
    cluster.wait_for_state("idle|");
    machine.log("NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.");
    cluster.wait_for_state("drained|gpuinv: critical: 0000:3b:00.0");

    site.server = None;
    let count = || fs::read(&runs).unwrap().len();
    let before = count();
    wait_until("a whole run without the server", || count() >= before + 2);
    assert!(cluster.state().starts_with("drained|gpuinv: critical: "));
}
