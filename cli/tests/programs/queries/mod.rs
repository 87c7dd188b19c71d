//! Filters, history, health and reports, with the real programs.

mod assets;
mod demo;
mod health;
mod history;
mod jobs;
mod planted;
mod reliability;
mod webhook;

use gpuinv_drivers::{Machine, PciDevice};
use serde_json::Value;

use crate::support::{Running, Site};

const FIRST_SLOT: &str = "0000:3b:00.0";

/// A node with one card, once the server has heard of it.
fn join(site: &Site, name: &str, card: u32) -> (Machine, Running) {
    let machine = Machine::new();
    machine.add_nvidia_card(PciDevice::nvidia(FIRST_SLOT), card);
    let agent = site.start_agent(&machine, name);
    site.rows_when(&["gpus", "-w", &format!("node = {name} and temp > 0")], |gpus| gpus.len() == 1);
    (machine, agent)
}

fn log_xid(machine: &Machine, code: u32) {
    machine.log(&format!("NVRM: Xid (PCI:0000:3b:00): {code}, pid=7, a test"));
}

fn column<'a>(rows: &'a [Value], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[name].as_str().unwrap_or_default()).collect()
}
