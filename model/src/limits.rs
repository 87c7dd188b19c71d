//! Limits on what a node may report. Agents stay within them, and servers enforce them.

use std::time::Duration;

use crate::time::{millis, parse_duration};

pub(crate) const MAX_NODE_NAME_BYTES: usize = 253;
pub const GPUS_PER_NODE: usize = 256;
pub const METRICS_PER_GPU: usize = 128;
/// MIG GPU instances. No GPU has more than seven.
pub const MIG_INSTANCES_PER_GPU: usize = 64;
pub const PORTS_PER_NODE: usize = 128;
/// The values of all devices in one tick.
pub const CELLS_PER_TICK: usize = GPUS_PER_NODE * METRICS_PER_GPU;
/// The longest name, version, reason or message.
pub const TEXT_BYTES: usize = 1024;
pub const LABELS_PER_NODE: usize = 64;
/// The earlier names of a node that its agent tells the server.
pub const FORMER_NAMES: usize = 4;
pub const PROCESSES_PER_NODE: usize = 1024;
/// The Slurm jobs that an agent lists, or the pods that are declared for a node.
pub const JOBS_PER_NODE: usize = 256;
/// A job's id, user, account or name. Each is stored again for every hour of the job.
pub const JOB_TEXT_BYTES: usize = 128;
pub const FAULTS_PER_MESSAGE: usize = 256;
/// The detail of one test's result.
pub const DIAG_DETAIL_BYTES: usize = 400;
/// The largest encoded message, with its inventory.
pub const MESSAGE_BYTES: usize = 1 << 20;
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// A node's name has only the characters of a host name, so that host lists and `NODE/PCI` are never
/// ambiguous.
pub fn check_node_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NODE_NAME_BYTES && name.chars().all(allowed) {
        return Ok(());
    }
    Err(format!(
        "a node's name starts with a letter or digit and has at most {MAX_NODE_NAME_BYTES} \
         letters, digits, '-', '_' and '.'"
    ))
}

pub fn check_label(key: &str, value: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.' | '/');
    if key.is_empty() || key.len() > 128 || !key.chars().all(allowed) {
        return Err("a label's key has 1 to 128 letters, digits, '-', '_', '.' and '/'".to_owned());
    }
    if value.len() > 256 || value.chars().any(char::is_control) {
        return Err("a label's value has at most 256 bytes and no control characters".to_owned());
    }
    Ok(())
}

/// Reads the time between ticks, in whole milliseconds.
pub fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = Duration::from_millis(millis(parse_duration(text)?).unsigned_abs());
    let allowed = (MIN_INTERVAL..=MAX_INTERVAL).contains(&interval);
    allowed.then_some(interval).ok_or_else(|| "it must be from 100ms to 24h".to_owned())
}

/// How long a node with this tick interval may send nothing before it is stale.
pub fn max_silence(interval: Duration) -> Duration {
    interval.saturating_mul(3).max(Duration::from_secs(3))
}

/// Reads `KEY=VALUE`.
pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write a label as KEY=VALUE")?;
    let (key, value) = (key.trim(), value.trim());
    check_label(key, value).map(|()| (key.to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_names_cannot_be_mistaken_for_other_targets() {
        assert!(check_node_name("gpu-01.rack_2.example").is_ok());
        for name in ["", "a/b", "a,b", "a[1]", "a b", "-a", "\u{1b}[2J", &"a".repeat(254)] {
            assert!(check_node_name(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_labels_value_may_hold_an_equals_sign() {
        assert_eq!(parse_label("rack = a=1"), Ok(("rack".to_owned(), "a=1".to_owned())));
        assert!(parse_label("rack").is_err());
        assert!(parse_label("=1").is_err());
    }
}
