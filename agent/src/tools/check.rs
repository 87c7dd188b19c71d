//! `gpuinv-agent check`

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use clap::Args;
use gpuinv_model::{Table, Value, text::counted};
use gpuinv_program::{NotFound, note};
use gpuinv_terminal::{Output, escape, indented, progress};

use super::opencl_probe::options::PlatformOptions;
use crate::tools::opencl_probe::{
    InstalledPlatforms,
    kernels::{CheckResult, KernelSource},
};

const MAX_SOURCE_BYTES: u64 = 16 << 20;

/// Build and run a kernel on every OpenCL device, and verify its result
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv-agent check\n  \
                        gpuinv-agent check --source blur.cl --options '-D RADIUS=3'\n\n\
                        The exit status is 2 if any device fails, and 1 if there is none.")]
pub(crate) struct Check {
    /// Also build this OpenCL C file on each device, and show its kernels. They are not run
    #[arg(long, short, value_name = "FILE")]
    source: Option<PathBuf>,
    /// Options for the compiler of that file
    #[arg(long, value_name = "TEXT", requires = "source", allow_hyphen_values = true)]
    options: Option<String>,
    #[command(flatten)]
    platforms: PlatformOptions,
    #[command(flatten)]
    output: Output,
}

/// The result for one device, or for a driver or platform that failed before it listed devices.
#[derive(Default)]
struct Checked {
    platform: Option<String>,
    index: Option<usize>,
    device: Option<String>,
    outcome: CheckResult,
}

impl Check {
    pub(crate) async fn execute(self) -> anyhow::Result<()> {
        let options = self.options.as_deref().unwrap_or_default();
        let source = self.source.as_deref().map(|path| read_source(path, options)).transpose()?;
        let mut found = self.platforms.find().await?;
        let results = check_all(&mut found, source).await;
        if results.is_empty() {
            found.notes.push("`gpuinv-agent opencl` shows what is installed".to_owned());
            bail!(NotFound(format!("there is no OpenCL device; {}", found.notes.join("; "))));
        }
        let records = || results.iter().map(Checked::record);
        let printed = self.output.document(
            || results.iter().map(Checked::text).collect::<Vec<_>>().join("\n"),
            || records().collect(),
            || Table::from_records(records()),
        );
        found.notes.iter().for_each(|remark| note(&format!("note: {remark}")));
        let errors: Vec<_> = results.iter().filter_map(|it| it.outcome.error.as_ref()).collect();
        let Some(first) = errors.first() else { return printed };
        bail!(
            "{} of {} failed, the first because {first}",
            errors.len(),
            counted(results.len(), "check")
        )
    }
}

/// Checks the devices one at a time, because two platforms may drive the same GPU.
async fn check_all(found: &mut InstalledPlatforms, source: Option<KernelSource>) -> Vec<Checked> {
    let mut results = Vec::new();
    for platform in &mut found.platforms {
        let name = Some(platform.name.clone());
        match platform.device_count.clone() {
            Err(error) => {
                let outcome = CheckResult::failure(format!("listing devices gave {error}"));
                results.push(Checked { platform: name, outcome, ..Checked::default() });
            }
            Ok(count) => {
                for index in 0..count {
                    progress::show(&format!("Checking device {index} of {}", platform.name));
                    let (device, outcome) = platform.check(index, source.clone()).await;
                    let (platform, index) = (name.clone(), Some(index));
                    results.push(Checked { platform, index, device, outcome });
                }
            }
        }
    }
    let of_drivers = found.failures.drain(..).map(CheckResult::failure);
    results.extend(of_drivers.map(|outcome| Checked { outcome, ..Checked::default() }));
    results
}

fn read_source(path: &Path, options: &str) -> anyhow::Result<KernelSource> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("--source takes a file of OpenCL C, but {name} cannot be read"))?;
    ensure!(
        bytes.len() as u64 <= MAX_SOURCE_BYTES,
        "{name} is over 16 MiB; name a file of OpenCL C"
    );
    // A compiler would stop at the first NUL, and accept a file that it had not read in full.
    ensure!(!bytes.contains(&0), "{name} has NUL bytes; save it as UTF-8 text");
    let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
    ensure!(!text.trim().is_empty(), "{name} is empty; name a file of OpenCL C");

    // Add the file's folder to the include path, as a C compiler does. A path that needs quoting is
    // skipped, because drivers disagree on how to quote.
    let folder =
        path.canonicalize().ok().and_then(|path| Some(path.parent()?.to_str()?.to_owned()));
    let plain =
        |folder: &String| !folder.contains(|c: char| c.is_whitespace() || "\"'\\".contains(c));
    let include = folder.filter(plain).map(|folder| format!("-I {folder}")).unwrap_or_default();
    Ok(KernelSource { text, options: format!("{include} {options}").trim().to_owned() })
}

impl Checked {
    fn kernels(&self) -> impl Iterator<Item = Value> {
        self.outcome.kernels.iter().map(|kernel| {
            Value::record([
                ("name", (&kernel.name).into()),
                ("work_group_size", kernel.work_group_size.into()),
                ("work_group_multiple", kernel.work_group_multiple.into()),
                ("local_memory", Value::bytes(kernel.local_memory)),
                ("private_memory", Value::bytes(kernel.private_memory)),
            ])
        })
    }

    fn record(&self) -> Value {
        Value::record([
            ("platform", (&self.platform).into()),
            ("index", self.index.into()),
            ("device", (&self.device).into()),
            ("passed", self.outcome.error.is_none().into()),
            ("verified", self.outcome.verified.into()),
            ("error", (&self.outcome.error).into()),
            ("build_log", Some(&self.outcome.build_log).filter(|log| !log.is_empty()).into()),
            ("kernels", self.kernels().collect()),
        ])
    }

    fn text(&self) -> String {
        let CheckResult { error, verified, build_log, kernels } = &self.outcome;
        let mut subject = self.platform.clone().unwrap_or_else(|| "A driver".to_owned());
        if let Some(index) = self.index {
            subject += &format!(":{index}");
        }
        if let Some(device) = &self.device {
            subject += &format!(", {device}");
        }
        let result = error.as_ref().map_or("success".to_owned(), |why| format!("failure: {why}"));
        let mut text = format!("{}: {}\n", escape(&subject), escape(&result));
        if *verified {
            text += "  The built-in kernel ran and its results are right.\n";
        }
        if error.is_none() && kernels.is_empty() {
            text += "  The source builds, but has no kernel.\n";
        }
        text += &indented("Kernels", Table::from_records(self.kernels()));
        if !build_log.is_empty() {
            let line = |line: &str| format!("    {}\n", escape(&line.replace('\t', "    ")));
            text += &format!("  Build log\n{}", build_log.lines().map(line).collect::<String>());
        }
        text
    }
}
