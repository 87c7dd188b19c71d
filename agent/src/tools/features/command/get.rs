//! `gpuinv-agent features get`

use anyhow::{bail, ensure};
use clap::Args;
use gpuinv_model::Value;
use gpuinv_terminal::Output;

use super::{gpu_columns, no_gpu, open, print, unit};
use crate::{
    options::ProbeOptions,
    tools::{
        features::{FEATURES, Feature, FeatureError},
        selection::Selection,
    },
};

/// Read features of the node and its GPUs
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv-agent features get --device 3b:00.0\n  \
                        gpuinv-agent features get power_usage,temp_gpu_cur -d GN:0-3 -o json")]
pub(super) struct Get {
    /// Names from `features list` [default: all that can be read]
    #[arg(value_name = "FEATURE", value_delimiter = ',')]
    features: Vec<String>,
    /// GPUs by index, list or range, PCI address, UUID, nvidia_gpu=ID or GN:LIST [default: all]
    #[arg(long, short, value_name = "GPUS")]
    device: Vec<Selection>,
    #[command(flatten)]
    probe: ProbeOptions,
    #[command(flatten)]
    output: Output,
}

impl Get {
    pub(super) async fn execute(self) -> anyhow::Result<()> {
        let (of_node, of_gpus): (Vec<_>, Vec<_>) =
            self.features()?.into_iter().partition(|feature| feature.is_node_feature());
        let (mut driver, gpus) = open(self.probe, &self.device).await?;
        ensure!(!gpus.is_empty() || !of_node.is_empty(), no_gpu());
        let subjects =
            [(None, &of_node)].into_iter().chain(gpus.iter().map(|gpu| (Some(gpu), &of_gpus)));
        let mut rows = Vec::new();
        let mut first_failure = None;
        for (gpu, features) in subjects.filter(|(_, features)| !features.is_empty()) {
            let answers = driver.get(gpu.map_or(0, |gpu| gpu.index), features).await;
            let answers = answers.unwrap_or_else(|error| vec![Err(error); features.len()]);
            // When all features are read, some always fail for this user or model. That is not an
            // error.
            let is_failure = !self.features.is_empty() || answers.iter().all(Result::is_err);
            for (feature, answer) in features.iter().zip(answers) {
                if let Err(error @ (FeatureError::Forbidden | FeatureError::Failed(_))) = &answer
                    && is_failure
                {
                    let subject =
                        gpu.map_or("the node".to_owned(), |gpu| format!("GPU {}", gpu.index));
                    first_failure.get_or_insert(format!("{} of {subject}: {error}", feature.name));
                }
                let error = answer.as_ref().err().map(FeatureError::to_string);
                rows.push(Value::record(gpu_columns(gpu).into_iter().chain([
                    ("feature", feature.name.into()),
                    ("value", answer.ok().into()),
                    ("unit", unit(feature)),
                    ("access", feature.access().into()),
                    ("error", error.into()),
                ])));
            }
        }
        let printed = print(self.output, rows);
        first_failure.map_or(printed, |failure| bail!("cannot read {failure}"))
    }

    fn features(&self) -> anyhow::Result<Vec<&'static Feature>> {
        if self.features.is_empty() {
            let wanted = |feature: &&Feature| self.device.is_empty() || !feature.is_node_feature();
            return Ok(FEATURES.iter().filter(|it| it.is_readable()).filter(wanted).collect());
        }
        let named = |name: &String| {
            let feature = Feature::named(name).map_err(anyhow::Error::msg)?;
            ensure!(feature.is_readable(), "{name} is write-only; use `features set`");
            Ok(feature)
        };
        self.features.iter().map(named).collect()
    }
}
