//! `place`, `lease`, `cordon` and `uncordon`.

use gpuinv_drivers::nvidia_uuid;
use serde_json::json;

use super::Lab;
use crate::support::complaint;

#[test]
fn place_holds_nothing_and_tells_a_full_fleet_from_a_mistake() {
    let Lab { site, .. } = &Lab::new(2, None);
    let placed = site.json(&["place", "--gpus", "2", "--where", "model ~ h100"]);
    let both = format!("{},{}", nvidia_uuid(0), nvidia_uuid(1));
    assert_eq!(placed["gpus"][1]["uuid"], nvidia_uuid(1));
    assert_eq!(placed["nodes"][0]["environment"], json!({"CUDA_VISIBLE_DEVICES": both}));
    assert!(site.text(&["place", "--gpus", "2"]).contains(&format!("CUDA_VISIBLE_DEVICES={both}")));
    let said = complaint(site.run(&["place", "--gpus", "3"]), 1);
    assert!(said.contains("2 match; the best node has 2 of the 3 needed"), "{said}");
    assert!(complaint(site.run(&["place", "--gpus", "0"]), 2).contains("1 to 256"));
    assert!(
        complaint(site.run(&["place", "--gpus", "1", "--within", "clik"]), 2).contains("'clik'")
    );
}

#[test]
fn a_lease_is_acquired_renewed_listed_and_released() {
    let Lab { site, .. } = &Lab::new(2, None);
    let acquire =
        ["lease", "acquire", "--gpus", "1", "--ttl", "1h", "--key", "k", "--note", "job 7"];
    let lease = site.json(&acquire);
    let id = lease["id"].as_str().unwrap();
    assert_eq!(
        (&lease["gpus"][0]["uuid"], &lease["note"]),
        (&json!(nvidia_uuid(0)), &json!("job 7"))
    );
    assert_eq!(site.json(&acquire)["id"], id);
    assert!(
        site.text(&["show", "gpu1/0"])
            .contains(&format!("Not available: it is held by lease {id}"))
    );
    assert!(complaint(site.run(&["lease", "acquire", "gpu1"]), 1).contains(id));
    assert!(
        complaint(site.run(&["lease", "acquire", "--gpus", "1", "--ttl", "31d"]), 2)
            .contains("30d")
    );

    let renewed = site.json(&["lease", "renew", id, "--ttl", "2h"]);
    assert!(renewed["expires"].as_str() > lease["expires"].as_str());
    assert_eq!(site.rows(&["lease", "list"])[0]["expires"], renewed["expires"]);
    assert!(site.text(&["lease", "list"]).contains(id));
    assert_eq!(site.text(&["lease", "list", "-o", "hostlist"]), "gpu1\n");
    let rows = site.text(&["lease", "list", "-o", "csv"]);
    assert!(rows.contains(",note,hosts,gpu_count\n") && rows.ends_with(",gpu1,1\n"), "{rows}");

    complaint(site.run(&["lease", "release", id, "-o", "hostlist"]), 2);
    assert_eq!(site.json(&["lease", "release", id])["id"], id);
    assert_eq!(site.json(&["lease", "list"]), json!([]));
    complaint(site.run(&["lease", "renew", id]), 1);

    let owned = site.json(&["lease", "acquire", "--gpus", "1", "--owner", "alice"]);
    for (owner, count) in [("alice", 1), (owned["owner"].as_str().unwrap(), 1), ("bob", 0)] {
        assert_eq!(site.rows(&["lease", "list", "--owner", owner]).len(), count, "{owner}");
    }
}

#[test]
fn a_lease_is_released_by_its_own_token_or_an_administrators() {
    let Lab { site, .. } = &Lab::new(2, None);
    let [own, other] =
        ["slurm", "ray"].map(|name| site.create_token(&["--role", "scheduler", "--name", name]));
    let acquire = ["lease", "acquire", "--gpus", "1", "--owner", "ann", "--token", &own];
    let leases = [site.json(&acquire), site.json(&acquire)];
    assert_eq!(leases[0]["owner"], "slurm/ann");
    let [first, second] = leases.each_ref().map(|lease| lease["id"].as_str().unwrap());
    for (owner, token) in [("slurm/ann", &other), ("bo", &own)] {
        let release = ["lease", "release", first, "--force", "--owner", owner, "--token", token];
        assert!(complaint(site.run(&release), 2).contains("is slurm/ann's"));
    }
    site.text(&["lease", "release", first, "--owner", "ann", "--token", &own]);
    site.text(&["lease", "release", second]);
    assert_eq!(site.json(&["lease", "list"]), json!([]));
}

#[test]
fn leases_and_cordons_expire_unasked() {
    let lab = Lab::new(2, None);
    lab.site.text(&["lease", "acquire", "gpu1/0", "--ttl", "1s"]);
    lab.site.text(&["cordon", "gpu1/1", "--reason", "test", "--for", "1s"]);
    lab.wait_for_available(2);
    let events = lab.site.rows(&["events"]);
    for kind in ["cordoned", "uncordoned"] {
        assert!(events.iter().any(|event| event["kind"] == kind), "{kind}");
    }
}

#[test]
fn a_cordon_keeps_jobs_off_and_mutes_findings() {
    let Lab { site, machine, .. } = &Lab::new(2, None);
    machine.push("/nvml/gpus/0/xids", 79);
    site.rows_when(&["health"], |findings| !findings.is_empty());
    site.text(&["cordon", "gpu1", "--reason", "new fans"]);
    assert_eq!(site.json(&["health"]), json!([]));
    assert!(site.text(&["show", "gpu1/1"]).contains("cordoned it (new fans)"));
    assert!(complaint(site.run(&["place", "--gpus", "1"]), 1).contains("1 unhealthy, 1 cordoned"));
    complaint(site.run(&["uncordon", "gpu1/1"]), 2);
    complaint(site.run(&["cordon", "gpu2", "--reason", "none"]), 1);
    site.text(&["uncordon", "gpu1"]);
    assert_ne!(site.json(&["health"]), json!([]));
    assert_eq!(site.json(&["place", "--gpus", "1"])["gpus"][0]["index"], 1);
}

#[test]
fn a_process_on_a_node_makes_its_gpu_busy_unless_it_is_the_desktops() {
    let lab = Lab::new(2, None);
    for (gpu, name) in [(0, "gnome-shell"), (1, "python")] {
        lab.machine.write(&format!("proc/10{gpu}/comm"), format!("{name}\n"));
        lab.machine.push(&format!("/nvml/gpus/{gpu}/processes"), json!({"pid": 100 + gpu}));
    }
    let gpus = lab.site.rows_when(&["gpus"], |gpus| gpus[1]["obstacles"] == json!(["busy"]));
    assert_eq!(gpus[0]["available"], true);
    lab.machine.set("/nvml/gpus/1/processes", json!([]));
    lab.wait_for_available(2);
}
