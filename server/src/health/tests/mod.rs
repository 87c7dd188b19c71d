mod accepting;
mod counters;
mod diag_failed;
mod diag_slow;
mod fabric;
mod false_alarms;
mod lifecycle;
mod manual;
mod outliers;
mod ports;
mod repeated;
mod rules;
mod silence;
mod site_rules;
mod verification;
mod xids;

use gpuinv_model::Metric;
use gpuinv_proto::v1::{LinkKind, PeerLink};

use crate::testing::Agent;

const NOTHING: [&str; 0] = [];

fn set_link(agent: &mut Agent, util: i64, generation: i64, width: i64) {
    agent.readings[Metric::Util] = Some(util);
    agent.readings[Metric::PcieGen] = Some(generation);
    agent.readings[Metric::PcieWidth] = Some(width);
    for gpu in &mut agent.gpus {
        (gpu.pcie_max_gen, gpu.pcie_max_width) = (Some(4), Some(16));
    }
}

/// Sets how many of the first GPU's 12 links are up.
fn set_nvlinks(agent: &mut Agent, up: u32) {
    let links = [(true, up), (false, 12 - up)].into_iter().filter(|&(_, count)| count > 0);
    let kind = LinkKind::Nvlink.into();
    agent.gpus[0].links = links
        .map(|(active, count)| PeerLink { kind, active, count, ..PeerLink::default() })
        .collect();
}

fn set_driver(agent: &mut Agent, version: &str) {
    agent.gpus.iter_mut().for_each(|gpu| gpu.driver_version = Some(version.into()));
}
