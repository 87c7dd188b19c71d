//! What every program does at its start and end: flags, logs, signals and the exit status.

use std::{
    env,
    fs::{DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::{self, ExitCode},
};

use anyhow::Context;
use clap::{Args, Command, Parser, ValueEnum, error::ErrorKind};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{escape, format::ClosedPipe, manual::Manual, progress, tty};

/// There is no such target. It gives exit status 1, where other errors give 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(pub String);

/// The GPUs that were asked for are not free. It gives exit status 1 too.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NothingFits(pub String);

/// An error whose later lines point at a place in what was typed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Pointed(pub String);

/// A program's own commands and flags, and the commands that all programs have.
pub fn definition<A: Parser>() -> Command {
    Manual::add_to(A::command())
}

/// Parses the command line, or exits with help, a manual, or one line that says what is wrong.
pub fn arguments<A: Parser>() -> A {
    arguments_or_exit(2)
}

/// As [`arguments`], with another exit status for a mistake.
pub fn arguments_or_exit<A: Parser>(status: u8) -> A {
    let parsed = definition::<A>().try_get_matches().and_then(|matches| {
        if let Some(manual) = Manual::asked_in(&matches) {
            process::exit(manual.execute(definition::<A>()).map_or_else(report, |()| 0).into());
        }
        A::from_arg_matches(&matches)
    });
    parsed.unwrap_or_else(|error| {
        if !error.use_stderr()
            || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        {
            error.exit();
        }
        note(&one_line(&error.to_string()));
        process::exit(status.into())
    })
}

/// Clap's cause and tips, without its usage text.
fn one_line(message: &str) -> String {
    let paragraphs = message
        .split("\n\n")
        .filter(|paragraph| !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more"))
        .map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "))
        .map(|paragraph| paragraph.trim_start_matches("tip: ").to_owned());
    paragraphs.chain(["see --help".to_owned()]).collect::<Vec<_>>().join("; ")
}

/// One line on standard error, for people.
pub fn note(line: &str) {
    // With standard error closed there is nobody left to tell.
    progress::aside(|| drop(writeln!(io::stderr(), "{}", escape(line))));
}

/// Turns a command's result into its exit status, and says what went wrong.
pub fn finish(result: anyhow::Result<ExitCode>) -> ExitCode {
    progress::end();
    result.unwrap_or_else(|error| report(error).into())
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(io::Error::get_ref).is_some_and(|it| it.is::<ClosedPipe>())
}

fn report(error: anyhow::Error) -> u8 {
    if is_closed_pipe(&error) {
        return 0;
    }
    let message = format!("error: {error:#}");
    message.splitn(if error.is::<Pointed>() { 3 } else { 1 }, '\n').for_each(note);
    if error.is::<NotFound>() || error.is::<NothingFits>() { 1 } else { 2 }
}

#[derive(Args, Clone, Copy, Default)]
pub struct LogOptions {
    /// How to write the log. GPUINV_LOG sets its level
    #[arg(long, env = "GPUINV_LOG_FORMAT", value_name = "FORMAT", value_enum, default_value_t)]
    log_format: LogFormat,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogOptions {
    /// Logs to standard error, at the level that `GPUINV_LOG` names or else at `default`.
    pub fn start(self, default: LevelFilter) -> anyhow::Result<()> {
        let level = match env::var("GPUINV_LOG") {
            Ok(level) if !level.is_empty() => level
                .parse()
                .ok()
                .context("GPUINV_LOG must be off, error, warn, info, debug or trace")?,
            _ => default,
        };
        let colour = tty::takes_colour(io::stderr());
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(colour).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        let ours = Targets::new().with_target("gpuinv", level);
        Ok(tracing_subscriber::registry().with(lines).with(ours).try_init()?)
    }
}

/// Writes a file that only this user can read, whole or not at all.
pub fn write_secret(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut unfinished = tempfile::NamedTempFile::new_in(folder)?;
    unfinished.write_all(text.as_bytes())?;
    unfinished.as_file().sync_all()?;
    unfinished.persist(path)?;
    File::open(folder)?.sync_all()
}

/// Starts to listen for SIGINT and SIGTERM at once, and resolves at the first.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// A fleet needs a connection for each node, and the usual soft limit is 1024.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    // The soft limit that stays may well be enough.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// The node's name unless `--name` gives one: the host name without its domain, as Slurm has it.
pub fn hostname() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    name.split('.').next().unwrap_or_default().to_owned()
}

/// Where this user's gpuinv data goes unless a flag says otherwise.
pub fn data_home() -> Option<PathBuf> {
    let xdg = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(xdg.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("gpuinv"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Parser)]
    struct Flags {
        #[arg(long)]
        listen: Option<String>,
    }

    #[test]
    fn only_the_closed_pipe_of_standard_output_is_no_error() {
        assert!(is_closed_pipe(&io::Error::other(ClosedPipe).into()));
        assert!(!is_closed_pipe(&io::Error::from(io::ErrorKind::BrokenPipe).into()));
    }

    #[test]
    fn a_wrong_flag_gets_one_line_with_the_remedy() {
        let error = Flags::try_parse_from(["program", "--listn"]).unwrap_err();
        assert_eq!(
            one_line(&error.to_string()),
            "error: unexpected argument '--listn' found; a similar argument exists: '--listen'; see --help"
        );
    }
}
