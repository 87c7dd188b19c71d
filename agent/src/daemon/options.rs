//! The flags of a running agent, which `gpuinv up` has too.

use std::{path::PathBuf, time::Duration};

use clap::{Args, builder::BoolishValueParser};
use gpuinv_model::limits;
use gpuinv_program::hostname;

use crate::{
    daemon::state::{StateOptions, default_dir},
    options::MachineOptions,
    report::credential,
};

/// How an agent runs.
#[derive(Args, Clone, Debug)]
pub struct AgentOptions {
    /// This node's name [default: the host name, without its domain]
    #[arg(long, env = "GPUINV_NAME", value_name = "NODE", value_parser = parse_name)]
    pub(super) name: Option<String>,
    /// Time between samples, from 100ms to 24h
    #[arg(long, env = "GPUINV_INTERVAL", value_name = "DURATION", default_value = "10s", value_parser = limits::parse_interval)]
    pub(super) interval: Duration,
    /// Label this node; give it again, or use commas, for more
    #[arg(long = "label", env = "GPUINV_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = limits::parse_label)]
    pub(super) labels: Vec<(String, String)>,
    #[command(flatten)]
    pub(super) state: StateOptions,
    /// The most unsent data to keep, in MiB
    #[arg(long, env = "GPUINV_SPOOL_LIMIT", value_name = "MIB", default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) spool_limit: u32,
    /// Let an administrator's `gpuinv diag` start the built-in tests on this node's idle GPUs
    #[arg(long, env = "GPUINV_ALLOW_DIAG", value_parser = BoolishValueParser::new())]
    pub(super) allow_diag: bool,
    #[command(flatten)]
    pub(super) machine: MachineOptions,
}

impl AgentOptions {
    /// Uses `folder` for the state, unless `--state-dir` was given or another node owns the folder.
    pub fn default_state_dir(&mut self, folder: PathBuf) {
        self.state.default = Some(folder);
    }

    /// Uses `folder` for the state, even if `--state-dir` was given.
    pub fn force_state_dir(&mut self, folder: PathBuf) {
        self.state.state_dir = Some(folder);
    }

    pub(crate) fn has_credential(&self) -> bool {
        let name = self.name.clone().unwrap_or_else(hostname);
        let folder = self.state.path(|default| Ok(default_dir::find(default, &name)));
        folder.is_ok_and(|folder| folder.join(credential::FILE).exists())
    }
}

fn parse_name(name: &str) -> Result<String, String> {
    limits::check_node_name(name).map(|()| name.to_owned())
}
