//! Each mistake gets one line that names its cause and its remedy.

use std::{fs, net::TcpListener};

use crate::support::{Site, complaint};

#[test]
fn mistakes_in_setting_up_name_the_flag_to_change() {
    let site = Site::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let (file, damaged) = (site.machine.path("file"), site.machine.path("damaged"));
    fs::write(&file, "").unwrap();
    fs::create_dir(&damaged).unwrap();
    fs::write(damaged.join("gpuinv.sqlite"), "not a database, but precious to someone").unwrap();
    let (file, damaged_name) = (file.to_str().unwrap(), damaged.to_str().unwrap());
    let database = format!("postgres://me:secret@{closed}/gpus");

    for (program, arguments, cause, remedy) in [
        ("gpuinv", &["gpus", "--colums"][..], "'--colums'", "'--columns'"),
        ("gpuinv", &["gpus", "--server", &closed], "Connection refused", "--server"),
        ("gpuinv", &["up", "--interval", "10"], "'10'", "with a unit"),
        ("gpuinv", &["up", "--data-dir", file], "cannot write to", "--data-dir"),
        ("gpuinv", &["up", "--state-dir", file], "cannot write to", "--state-dir"),
        ("gpuinv-server", &["--listen", &taken], "in use", "--listen"),
        ("gpuinv-server", &["--listen", "0.0.0.0:0", "--insecure"], "anyone", "--trust-network"),
        ("gpuinv-server", &["--data-dir", damaged_name], "not a database", "restore"),
        ("gpuinv-server", &["--database", &database], "Connection refused", "--database"),
        ("gpuinv-server", &["--database", "sqlite://x"], "postgres://", "--data-dir"),
        (
            "gpuinv-agent",
            &["run", "--server", &closed, "--interval", "99ms"],
            "'99ms'",
            "from 100ms",
        ),
        (
            "gpuinv-sim",
            &["fleet", "--server", &closed, "--nodes", "1"],
            "Connection refused",
            "--server",
        ),
    ] {
        let output =
            site.command(program).env("GPUINV_LISTEN", "0").args(arguments).output().unwrap();
        let said = complaint(output, 2);
        assert!(
            said.contains(cause) && said.contains(remedy) && !said.contains("secret"),
            "{said}"
        );
    }
    assert!(fs::read_to_string(damaged.join("gpuinv.sqlite")).unwrap().contains("precious"));
}

#[test]
fn an_empty_list_is_done_and_an_unknown_target_is_not_found() {
    let site = Site::with_server(None);
    assert_eq!(site.text(&["gpus", "-o", "json"]), "[]\n");
    for command in ["gpus", "nodes", "show", "samples"] {
        assert!(complaint(site.run(&[command, "gpu7"]), 1).contains("'gpu7' is no known node"));
    }
    assert!(complaint(site.run(&["health", "--check", "--rules"]), 3).contains("'--rules'"));
    assert!(complaint(site.run(&["gpus", "-c", "memroy"]), 2).contains("did you mean 'memory'?"));
    assert!(complaint(site.run(&["show", "gpu[1-"]), 2).contains("no ']'"));
}

#[test]
fn a_misspelt_time_zone_is_not_taken_for_utc() {
    let site = Site::with_server(None);
    let run = |line: &str| {
        site.command("gpuinv").env("TZ", "Europe/Berln").args(line.split(' ')).output().unwrap()
    };
    for line in ["report energy", "events --since yesterday", "gpus --at 2026-03-01"] {
        assert!(complaint(run(line), 2).contains("TZ=Europe/Berln is no time zone"), "{line}");
    }
    assert!(run("events --since 1h").status.success());
}

#[test]
fn a_capital_m_is_ambiguous_wherever_a_time_is_typed() {
    let site = Site::with_server(None);
    for (program, line) in [
        ("gpuinv", "events --since 1M"),
        ("gpuinv", "gpus --at 1M"),
        ("gpuinv", "diff 1M"),
        ("gpuinv", "samples --step 1M"),
        ("gpuinv", "report idle --for 1M"),
        ("gpuinv", "cordon gpu1 --reason fans --for 1M"),
        ("gpuinv", "token create --role join --expires 1M"),
        ("gpuinv-agent", "scan --probe-timeout 1M"),
        ("gpuinv-server", "--listen 127.0.0.1:0 --keep-samples 1M"),
    ] {
        let said = complaint(site.command(program).args(line.split(' ')).output().unwrap(), 2);
        assert!(said.contains("ambiguous"), "{line}: {said}");
    }
    for time in ["yesterday", "today", "2025-12", "1mo", "1y"] {
        site.text(&["events", "--since", time]);
    }
    Site::new().start_server_with(&["--keep-samples", "1mo", "--keep-rollups", "1y"]);
}
