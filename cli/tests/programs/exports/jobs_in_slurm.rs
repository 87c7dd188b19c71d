//! `gpuinv-agent job` in the Prolog and Epilog of a real slurmd.

use std::fs;

use serde_json::json;

use super::{
    fleets::{joined, two_sockets, write_script},
    slurm_cluster::Setup,
};
use crate::support::program;

#[test]
fn slurm_jobs_get_their_own_cards_and_accounts() {
    let Some(setup) = Setup::new() else { return };
    let machine = two_sockets();
    let (site, _agent) = joined(&machine);
    let (agent, state_dir) = (program("gpuinv-agent"), machine.path("home/gpuinv/agent"));
    for event in ["start", "end"] {
        let line =
            format!("exec '{}' job {event} --state-dir '{}'", agent.display(), state_dir.display());
        write_script(&setup.path(event), &line);
    }
    // Slurm's first GPU is the second by address and in gres.conf, and has the minor 0. Slurm wants
    // device files, and any will do.
    let gres = "Name=gpu Type=b File=/run/nvidia1\nName=gpu Type=a File=/run/nvidia0\n";
    fs::write(setup.path("gres.conf"), gres).unwrap();
    fs::write(setup.path("before"), "mknod /run/nvidia0 c 1 3; mknod /run/nvidia1 c 1 5").unwrap();
    let [prolog, epilog] = ["start", "end"].map(|name| setup.path(name).display().to_string());
    let mut cluster = setup.start(&format!(
        "Prolog={prolog}\nEpilog={epilog}\nPrologFlags=Alloc\nGresTypes=gpu\nNodeName=gpu1 Gres=gpu:a:1,gpu:b:1"
    ));

    assert!(cluster.run("salloc --no-shell --gres=gpu:a:1 --account=idlers").contains("Granted"));
    assert_eq!(cluster.run("srun --quiet --gres=gpu:b:1 --account=physics true"), "");
    assert_eq!(cluster.run("srun --quiet true"), "");
    let jobs = site.rows_when(&["jobs", "--sort", "job"], |jobs| {
        jobs.len() == 2 && jobs[1]["running"] == false
    });
    let seen = |at: usize| {
        let id = jobs[at]["job"].as_str().unwrap();
        let job: serde_json::Value =
            serde_json::from_str(&site.text(&["job", id, "-o", "json"])).unwrap();
        json!([id, job["user"], job["account"], job["running"], job["cards"][0]["pci"]])
    };
    assert_eq!(seen(0), json!(["1", "root", "idlers", true, "0000:af:00.0"]));
    assert_eq!(seen(1), json!(["2", "root", "physics", false, "0000:3b:00.0"]));
    site.rows_when(&["gpus"], |gpus| gpus[0]["available"] == true && gpus[1]["available"] == false);

    assert_eq!(cluster.run("scancel 1"), "");
    site.rows_when(&["jobs", "-w", "running"], |jobs| jobs.is_empty());
    cluster.wait_for_state("idle|none");
}
