//! The `--state-dir` flag.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use gpuinv_program::{data_home, hostname};

use super::{INSTALLATION_FILE, default_dir};
use crate::daemon::control;

/// Where the systemd unit keeps the state.
const SYSTEM_FOLDER: &str = "/var/lib/gpuinv-agent";

#[derive(Args, Clone, Debug)]
pub(crate) struct StateOptions {
    /// Where the agent keeps its credential and unsent data [default: ~/.local/share/gpuinv/agent, or agent-NODE if another node has that]
    #[arg(long, env = "GPUINV_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Replaces the default `~/.local/share/gpuinv/agent`.
    #[arg(skip)]
    pub default: Option<PathBuf>,
}

impl StateOptions {
    /// Returns `--state-dir` if it was given, or else the result of `choose` for the default
    /// folder.
    pub(crate) fn path(
        &self,
        choose: impl FnOnce(&Path) -> anyhow::Result<PathBuf>,
    ) -> anyhow::Result<PathBuf> {
        if let Some(named) = &self.state_dir {
            return Ok(named.clone());
        }
        let default = self.default.clone().or_else(|| Some(data_home()?.join("agent")));
        choose(&default.context("this user has no home folder; give --state-dir")?)
    }

    /// The folder of this user's agent, or else that of the system's, which a Prolog needs.
    pub(crate) fn find_running_agent(&self) -> anyhow::Result<PathBuf> {
        let own = self.path(|default| default_dir::find_running_agent(default, &hostname()));
        let system = Path::new(SYSTEM_FOLDER);
        let means_system = self.state_dir.is_none()
            && system.join(INSTALLATION_FILE).exists()
            && !own.as_ref().is_ok_and(|own| control::is_listening(own));
        if means_system { Ok(system.to_owned()) } else { own }
    }
}
