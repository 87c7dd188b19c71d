//! Features: named NVML values that a user can read and change. This file is the parent's side of
//! the probe that does so.

mod calls;
mod child;
pub(crate) mod command;
mod readers;
mod setting;
mod table;

use std::time::Duration;

use anyhow::{anyhow, bail};
pub(crate) use child::{ROLE, serve};
use child::{Request, Task};
use gpuinv_model::{PciAddress, Value, text::did_you_mean};
use gpuinv_program::NotFound;
use nvml_wrapper::{Device, Nvml, error::NvmlError};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub(crate) use setting::{Allowed, Setting, Target};
pub(crate) use table::FEATURES;

use crate::{observations::Status, probe::Probe, sources::nvml::library};

pub(crate) struct Feature {
    pub name: &'static str,
    pub unit: &'static str,
    pub help: &'static str,
    getter: Getter,
    pub setting: Option<Setting>,
}

enum Getter {
    Unreadable,
    Node(fn(&Nvml) -> Result<Reading, NvmlError>),
    Gpu(fn(&Device) -> Result<Reading, NvmlError>),
}

impl Feature {
    /// Finds a feature by name, ignoring case. likwid's prefix is optional, as in
    /// `nvml.power_usage`.
    pub(crate) fn named(typed: &str) -> Result<&'static Self, String> {
        let lower = typed.trim().to_lowercase();
        let name = lower.strip_prefix("nvml.").unwrap_or(&lower);
        FEATURES.iter().find(|feature| feature.name == name).ok_or_else(|| {
            let guess = did_you_mean(name, FEATURES.iter().map(|feature| feature.name));
            format!("there is no feature '{typed}' in `gpuinv-agent features list`{guess}")
        })
    }

    pub(crate) fn is_readable(&self) -> bool {
        !matches!(self.getter, Getter::Unreadable)
    }

    pub(crate) fn is_node_feature(&self) -> bool {
        matches!(self.getter, Getter::Node(_))
    }

    pub(crate) fn access(&self) -> &'static str {
        match (self.is_readable(), self.setting) {
            (true, None) => "read-only",
            (true, Some(_)) => "read-write",
            (false, _) => "write-only",
        }
    }
}

/// A feature's value, in the feature's unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reading {
    Flag(bool),
    Count(u64),
    Number(f64),
    Text(String),
}

impl From<Reading> for Value {
    fn from(reading: Reading) -> Self {
        match reading {
            Reading::Flag(flag) => flag.into(),
            Reading::Count(count) => count.into(),
            Reading::Number(number) => number.into(),
            Reading::Text(text) => text.into(),
        }
    }
}

/// Why NVML did not do something.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum FeatureError {
    #[error("not supported")]
    Unsupported,
    #[error("not permitted; run it as root")]
    Forbidden,
    #[error("{0}")]
    Failed(String),
}

impl From<NvmlError> for FeatureError {
    fn from(error: NvmlError) -> Self {
        const DEPRECATED: u32 = 26;
        match error {
            NvmlError::NotSupported
            | NvmlError::FailedToLoadSymbol(_)
            | NvmlError::FunctionNotFound
            | NvmlError::UnexpectedVariant(DEPRECATED) => Self::Unsupported,
            NvmlError::NoPermission => Self::Forbidden,
            other => Self::Failed(library::describe(&other)),
        }
    }
}

/// A GPU that NVML counts. If NVML cannot open it, only the index is known.
#[derive(Serialize, Deserialize)]
pub(crate) struct Gpu {
    pub index: u32,
    pub pci: Option<PciAddress>,
    pub uuid: Option<String>,
}

/// NVML in a child process, which starts again after a crash or a hang.
pub(crate) struct Driver(Probe);

impl Driver {
    pub(crate) fn new(time_limit: Duration) -> Self {
        Self(Probe::new(ROLE, time_limit))
    }

    pub(crate) async fn gpus(&mut self) -> anyhow::Result<Vec<Gpu>> {
        let answer = self.0.ask(&Request::Gpus).await.map_err(|error| anyhow!("NVML {error}"))?;
        match answer {
            Ok(gpus) => Ok(gpus),
            Err::<_, (Status, String)>((Status::Absent, reason)) => bail!(NotFound(format!(
                "there is no NVIDIA GPU to ask ({reason}); install and load NVIDIA's driver"
            ))),
            Err((_, reason)) => bail!("NVML failed: {reason}"),
        }
    }

    /// Reads the features, with one result for each. Node features ignore `gpu`.
    pub(crate) async fn get(
        &mut self,
        gpu: u32,
        features: &[&Feature],
    ) -> Result<Vec<Result<Reading, FeatureError>>, FeatureError> {
        let names = features.iter().map(|feature| feature.name.to_owned()).collect();
        self.ask(gpu, Task::Get(names)).await
    }

    pub(crate) async fn get_one(&mut self, gpu: u32, feature: &Feature) -> Option<Reading> {
        self.get(gpu, &[feature]).await.ok()?.pop()?.ok()
    }

    pub(crate) async fn allowed(
        &mut self,
        gpu: u32,
        setting: Setting,
    ) -> Result<Allowed, FeatureError> {
        self.ask(gpu, Task::Allowed(setting)).await
    }

    pub(crate) async fn set(
        &mut self,
        gpu: u32,
        setting: Setting,
        target: Target,
    ) -> Result<(), FeatureError> {
        self.ask(gpu, Task::Set(setting, target)).await
    }

    async fn ask<A: DeserializeOwned>(
        &mut self,
        index: u32,
        task: Task,
    ) -> Result<A, FeatureError> {
        let answer = self.0.ask(&Request::Gpu { index, task }).await;
        answer.unwrap_or_else(|error| Err(FeatureError::Failed(format!("NVML {error}"))))
    }
}
