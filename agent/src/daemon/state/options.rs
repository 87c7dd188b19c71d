//! The `--state-dir` flag.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use gpuinv_program::{data_home, hostname};

use super::default_dir;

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

    pub(crate) fn find_running_agent(&self) -> anyhow::Result<PathBuf> {
        self.path(|default| default_dir::find_running_agent(default, &hostname()))
    }
}
