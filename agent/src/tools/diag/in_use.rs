//! Decides whether someone else is using a GPU.

use std::collections::BTreeSet;

use gpuinv_model::Metric;
use gpuinv_proto::v1::Process;

use super::monitor::Sample;

/// Without a list of processes, a GPU is in use above these shares. A desktop stays below them.
const MAX_IDLE_UTIL_PERCENT: i64 = 20;
const MAX_IDLE_MEMORY_PERCENT: u64 = 25;
/// What the driver may take for the tests, beyond their buffers.
const CONTEXT_BYTES: u64 = 1 << 30;

pub(super) fn memory_used(sample: &Sample) -> u64 {
    sample.readings[Metric::MemoryUsed].and_then(|bytes| bytes.try_into().ok()).unwrap_or(0)
}

/// Says who uses a GPU that has no test on it yet. `ours` are the children that test other GPUs.
pub(super) fn before_tests(
    sample: &Sample,
    ours: &BTreeSet<u32>,
    memory_bytes: Option<u64>,
) -> Option<String> {
    if sample.job.is_some() {
        return describe_job(sample);
    }
    if sample.readings[Metric::ProcessCount].is_some() {
        return describe(&others(sample, ours), 0);
    }
    if let Some(util) = sample.readings[Metric::Util].filter(|&util| util > MAX_IDLE_UTIL_PERCENT) {
        return Some(format!("the GPU is in use: it is {util}% busy"));
    }
    let percent = memory_used(sample).saturating_mul(100).checked_div(memory_bytes?)?;
    (percent > MAX_IDLE_MEMORY_PERCENT)
        .then(|| format!("the GPU is in use: {percent}% of its memory is taken"))
}

/// Says who else uses the GPU that `child` tests. `expected_bytes` is what was in use before, and
/// what the tests may take.
pub(super) fn during_tests(
    sample: &Sample,
    ours: &BTreeSet<u32>,
    child: u32,
    expected_bytes: u64,
) -> Option<String> {
    if sample.job.is_some() {
        return describe_job(sample);
    }
    if sample.readings[Metric::ProcessCount].is_none() {
        let has_grown = memory_used(sample) > expected_bytes.saturating_add(CONTEXT_BYTES);
        return has_grown.then(|| "the GPU is in use: another process took memory".to_owned());
    }
    // In a container NVML gives the host's process ids, so one unknown process is the child.
    let is_child_listed = sample.processes.iter().any(|process| process.pid == child);
    let own_entries = sample.processes.iter().filter(|it| it.compute && it.pid == child).count();
    if own_entries > 1 {
        // Some sandboxes give every process the same id.
        return Some("the GPU is in use by another process".to_owned());
    }
    describe(&others(sample, ours), if is_child_listed { 0 } else { 1 })
}

/// A process that only draws does not make a GPU busy.
fn others<'a>(sample: &'a Sample, ours: &BTreeSet<u32>) -> Vec<&'a Process> {
    sample.processes.iter().filter(|it| it.compute && !ours.contains(&it.pid)).collect()
}

fn describe_job(sample: &Sample) -> Option<String> {
    sample.job.as_ref().map(|job| format!("the GPU is in use by Slurm job {job}"))
}

fn describe(processes: &[&Process], allowed: usize) -> Option<String> {
    let name = |process: &&Process| match &process.name {
        Some(name) => format!("{} ({name})", process.pid),
        None => process.pid.to_string(),
    };
    let names: Vec<_> = processes.iter().take(4).map(name).collect();
    let separator = if allowed > 0 { " or " } else { ", " };
    (processes.len() > allowed)
        .then(|| format!("the GPU is in use by process {}", names.join(separator)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: i64 = 1 << 30;

    fn sample(readings: &[(Metric, i64)], pids: &[u32]) -> Sample {
        let process = |&pid| Process { pid, compute: true, ..Process::default() };
        Sample {
            time: tokio::time::Instant::now(),
            is_silent: false,
            lost: None,
            readings: readings.iter().copied().collect(),
            processes: pids.iter().map(process).collect(),
            job: None,
            xids: Vec::new(),
        }
    }

    #[test]
    fn the_child_is_no_other_user_even_under_another_process_id() {
        let is_used = |pids: &[u32]| {
            let sample = sample(&[(Metric::ProcessCount, pids.len() as i64)], pids);
            during_tests(&sample, &[10, 11].into(), 10, 0).is_some()
        };
        for pids in [&[][..], &[10], &[10, 11], &[7000]] {
            assert!(!is_used(pids), "{pids:?}");
        }
        for pids in [[10, 12], [7000, 7001], [10, 10]] {
            assert!(is_used(&pids), "{pids:?}");
        }
    }

    #[test]
    fn without_a_list_of_processes_load_and_memory_decide() {
        let (ours, total) = (BTreeSet::new(), Some(16 * GIB as u64));
        let sample =
            |util, gib| sample(&[(Metric::Util, util), (Metric::MemoryUsed, gib * GIB)], &[]);
        assert_eq!(before_tests(&sample(5, 1), &ours, total), None);
        assert!(before_tests(&sample(90, 1), &ours, total).unwrap().contains("90% busy"));
        assert!(before_tests(&sample(0, 8), &ours, total).unwrap().contains("50% of its memory"));
        assert_eq!(during_tests(&sample(100, 5), &ours, 10, 4 * GIB as u64), None);
        assert!(during_tests(&sample(100, 6), &ours, 10, 4 * GIB as u64).is_some());
    }
}
