use std::fs::File;

use gpuinv_drivers::Machine;

use crate::{agent, closed_pipe, run};

#[test]
fn a_wrong_flag_is_unknown_and_not_critical() {
    run(&Machine::new(), "health --stat-dir state").exits(3).says("--state-dir");
}

#[test]
fn the_status_is_the_verdict_even_when_it_cannot_be_printed() {
    let machine = Machine::new();
    let full_disk = File::options().write(true).open("/dev/full").unwrap();
    for output in [closed_pipe(), full_disk.into()] {
        let status = agent(&machine, "health --state-dir state").stdout(output).status().unwrap();
        assert_eq!(status.code(), Some(3));
    }
}
