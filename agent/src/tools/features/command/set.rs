//! `gpuinv-agent features set`

use anyhow::{Context, bail};
use clap::Args;
use gpuinv_model::Value;
use gpuinv_terminal::Output;

use super::{gpu_columns, open, print, unit};
use crate::{
    options::ProbeOptions,
    tools::{
        features::{Allowed, Feature, Setting, Target},
        selection::Selection,
    },
};

/// Change a feature. No GPU is changed unless the value is in range for all that are named
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv-agent features set power_limit_cur 300 -d 0,1 --dry-run\n  \
                        gpuinv-agent features set power_limit_cur=default -d all"
)]
pub(super) struct Set {
    /// A writable feature from `features list`, or FEATURE=VALUE
    feature: String,
    /// In the feature's unit. Clocks, the power limit and ECC also take `default`
    #[arg(allow_negative_numbers = true)]
    value: Option<String>,
    /// GPUs by index, list or range, PCI address, UUID, nvidia_gpu=ID or GN:LIST; or `all`
    #[arg(long, short, value_name = "GPUS", required = true)]
    device: Vec<Selection>,
    /// Check the value and show what would change, but change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    #[command(flatten)]
    probe: ProbeOptions,
    #[command(flatten)]
    output: Output,
}

impl Set {
    pub(super) async fn execute(self) -> anyhow::Result<()> {
        let (feature, setting, target) = self.assignment()?;
        let requested = Value::from(setting.reading(target));
        let (mut driver, gpus) = open(self.probe, &self.device).await?;
        for gpu in &gpus {
            let allowed = driver.allowed(gpu.index, setting).await.map_err(|it| it.to_string());
            let in_range = |allowed: Allowed| {
                allowed.check(target).map_err(|range| format!("{range} {}", feature.unit))
            };
            if let Err(reason) = allowed.and_then(in_range) {
                let (name, reason) = (feature.name, reason.trim_end());
                bail!("cannot set {name} of GPU {}: {reason}; nothing was changed", gpu.index);
            }
        }

        let mut rows = Vec::new();
        let mut first_failure = None;
        for gpu in &gpus {
            let old = driver.get_one(gpu.index, feature).await;
            let (mut new, mut error) = (None, None);
            if !self.dry_run {
                error = driver.set(gpu.index, setting, target).await.err().map(|it| it.to_string());
                new = driver.get_one(gpu.index, feature).await;
            }
            let result = match &error {
                Some(error) => {
                    first_failure.get_or_insert(format!("GPU {}: {error}", gpu.index));
                    "failed"
                }
                None if self.dry_run => "dry_run",
                None => "set",
            };
            rows.push(Value::record(gpu_columns(Some(gpu)).into_iter().chain([
                ("feature", feature.name.into()),
                ("old", old.into()),
                ("requested", requested.clone()),
                ("new", new.into()),
                ("unit", unit(feature)),
                ("result", result.into()),
                ("note", setting.remark(target).filter(|_| error.is_none()).into()),
                ("error", error.into()),
            ])));
        }
        let printed = print(self.output, rows);
        first_failure.map_or(printed, |failure| bail!("cannot set {} of {failure}", feature.name))
    }

    fn assignment(&self) -> anyhow::Result<(&'static Feature, Setting, Target)> {
        let (name, value) = match (self.feature.split_once('='), &self.value) {
            (Some((name, value)), None) => (name, Some(value)),
            (_, value) => (self.feature.as_str(), value.as_deref()),
        };
        let feature = Feature::named(name).map_err(anyhow::Error::msg)?;
        let name = feature.name;
        let setting = feature.setting.with_context(|| {
            format!("{name} is read-only; `gpuinv-agent features list` shows what can be set")
        })?;
        let forms = setting.forms();
        let value =
            value.with_context(|| format!("{name} needs a value after it; write {forms}"))?;
        let target = setting.parse(value, feature.unit);
        let target =
            target.with_context(|| format!("'{value}' is no value for {name}; write {forms}"))?;
        Ok((feature, setting, target))
    }
}
