//! `gpuinv health`, `expect`, `resolve` and `retire`

use std::{fs::File, io};

use gpuinv_drivers::wait_until;

use super::{column, join, log_xid};
use crate::support::{Site, complaint};

#[track_caller]
fn wait_for_check(site: &Site, status: i32, start: &str) {
    wait_until(start, || {
        let output = site.run(&["health", "--check"]);
        output.status.code() == Some(status) && output.stdout.starts_with(start.as_bytes())
    });
}

#[test]
fn the_check_follows_findings_with_the_codes_of_nagios() {
    let mut site = Site::with_server(None);
    let (machine, _agent) = join(&site, "gpu1", 1);
    wait_for_check(&site, 0, "GPUINV OK - no findings | critical=0 warning=0\n");
    site.text(&["expect", "gpu[1-3]", "--gpus", "1"]);
    wait_for_check(
        &site,
        1,
        "GPUINV WARNING - 0 critical, 2 warnings; gpu[2-3]: has never joined |",
    );
    assert!(complaint(site.run(&["resolve", "gpu2"]), 1).contains("add --accept"));
    assert_eq!(site.text(&["retire", "gpu[2-3]"]), "Retired gpu[2-3].\n");

    log_xid(&machine, 13);
    log_xid(&machine, 119);
    let critical =
        "GPUINV CRITICAL - 1 critical, 0 warnings; gpu1/0000:3b:00.0: Xid 119 was logged |";
    wait_for_check(&site, 2, critical);
    assert_eq!(site.rows(&["gpus"])[0]["available"], false);

    assert!(site.server.take().unwrap().stop().success());
    wait_for_check(&site, 3, "GPUINV UNKNOWN - ");
    site.start_server();
    wait_for_check(&site, 2, critical);

    assert_eq!(
        site.text(&["resolve", "gpu1/0", "--rule", "xid", "-r", "reset"]),
        "Cleared 1 finding.\n"
    );
    wait_for_check(&site, 0, "GPUINV OK");
    assert_eq!(column(&site.rows(&["health", "--all", "--rule", "xid"]), "muted"), ["cleared"]);
    let events = site.rows(&["events", "gpu1/0", "--kind", "finding_closed"]);
    assert_eq!(column(&events, "summary"), ["cleared: Xid 119 was logged: reset"]);
    assert!(events[0]["author"].is_string());
}

#[test]
fn a_mistake_is_unknown_to_nagios_only_in_its_own_check() {
    let site = Site::with_server(None);
    for (line, status) in [
        ("health --mistake --check", 3),
        ("--mistake health --check", 3),
        ("--token-file run health --check --mistake", 3),
        ("health --mistake", 2),
        ("health --mistake -- --check", 2),
        ("run --mistake -- health --check", 2),
        ("export slurm health --mistake --check gres.conf", 2),
        ("--token-file health export slurm --mistake --check gres.conf", 2),
    ] {
        let said = complaint(site.run(&Vec::from_iter(line.split(' '))), status);
        assert!(said.contains("'--mistake'"), "{line}: {said}");
    }
}

#[test]
fn a_check_whose_words_are_lost_is_neither_ok_nor_critical_for_that() {
    let site = Site::with_server(None);
    site.text(&["expect", "gpu1", "--gpus", "1"]);
    wait_for_check(&site, 1, "GPUINV WARNING");
    let command = |arguments: &[&str]| {
        let mut command = site.command("gpuinv");
        command.args(arguments);
        command
    };
    for check in [&["health", "--check"][..], &["export", "slurm", "--check", "/dev/null"]] {
        let (_, unread) = io::pipe().unwrap();
        assert_eq!(command(check).stdout(unread).status().unwrap().code(), Some(1), "{check:?}");
    }
    let full = File::create("/dev/full").unwrap();
    assert_eq!(command(&["health", "--check"]).stdout(full).status().unwrap().code(), Some(3));
}
