//! The speeds of copying: within the device's memory, and to and from the host.
//!
//! Each timed batch copies new data, which is checked afterwards.
#![allow(unsafe_code)]

use std::time::Instant;

use rustix::thread::{CpuSet, sched_setaffinity};

use super::{
    TestRun,
    device::{Argument, Buffer, PinnedMemory},
    memory::buffer_size,
    pattern::{CELL_BYTES, Pattern, SOURCE, Sweep, Sweeper},
};
use crate::tools::diag::protocol::{Answer, Measurement, Problem};

const GIGA: f64 = 1e9;
/// Copies in one batch, so that the time to start and to wait does not count.
const DEVICE_COPIES: usize = 16;
const HOST_COPIES: usize = 4;
/// Far more than a CPU's caches, and still quick to pin.
const MAX_PINNED_BYTES: u64 = 256 << 20;
/// The pattern for the host repeats after this many cells.
const TILE_CELLS: u64 = 1 << 12;

/// Counts the bytes read and those written, as other tools do.
pub(super) fn measure_bandwidth(run: &mut TestRun) -> Answer {
    let device = run.device;
    let bytes = buffer_size(device, run.task.memory_bytes / 2)?;
    let (from, to) = (device.allocate(bytes)?, device.allocate(bytes)?);
    let (sweeper, kernel) = (Sweeper::new(device)?, device.kernel(&SOURCE, "copy")?);
    let groups = bytes / CELL_BYTES / device.group_size;
    let arguments = [Argument::Buffer(&from), Argument::Buffer(&to)];
    let rate = run.median_rate(|run| {
        let pattern = Pattern::random(run.random.u32(..));
        sweeper.sweep(Sweep::Write, pattern, &from, 0)?;
        let start = Instant::now();
        for _ in 0..DEVICE_COPIES {
            // SAFETY: the kernel takes two buffers, and copies one cell for each work-item.
            unsafe { device.launch(kernel, groups, &arguments)? };
        }
        device.finish()?;
        let rate = (2 * bytes * DEVICE_COPIES) as f64 / start.elapsed().as_secs_f64();
        sweeper.sweep(Sweep::Check, pattern, &to, 0)?;
        Ok(rate)
    })?;
    Ok(Measurement::rate(rate / GIGA))
}

pub(super) fn measure_upload(run: &mut TestRun) -> Answer {
    let device = run.device;
    let (mut host, buffer) = allocate_both_sides(run)?;
    let sweeper = Sweeper::new(device)?;
    let rate = run.median_rate(|run| {
        let (pattern, tile) = new_pattern(run);
        host.words().chunks_exact_mut(tile.len()).for_each(|part| part.copy_from_slice(&tile));
        let rate = best_rate(&buffer, || device.write(&buffer, host.words()))?;
        sweeper.sweep(Sweep::Check, pattern, &buffer, 0)?;
        Ok(rate)
    })?;
    Ok(Measurement::rate(rate / GIGA))
}

pub(super) fn measure_download(run: &mut TestRun) -> Answer {
    let device = run.device;
    let (mut host, buffer) = allocate_both_sides(run)?;
    let sweeper = Sweeper::new(device)?;
    let rate = run.median_rate(|run| {
        let (pattern, tile) = new_pattern(run);
        sweeper.sweep(Sweep::Write, pattern, &buffer, 0)?;
        let rate = best_rate(&buffer, || device.read(&buffer, host.words()))?;
        check_on_host(host.words(), pattern, &tile)?;
        Ok(rate)
    })?;
    Ok(Measurement::rate(rate / GIGA))
}

fn allocate_both_sides<'a>(run: &TestRun<'a>) -> Result<(PinnedMemory<'a>, Buffer), Problem> {
    // Memory comes from the NUMA node of the thread that asks for it, and a far node is slower. The
    // call fails if this process may use none of those CPUs, and the test then runs where it can.
    let mut near_cpus = CpuSet::new();
    let cpus = run.task.near_cpus.iter().map(|&cpu| cpu as usize);
    cpus.filter(|&cpu| cpu < CpuSet::MAX_CPU).for_each(|cpu| near_cpus.set(cpu));
    let _ = sched_setaffinity(None, &near_cpus);

    let bytes = buffer_size(run.device, MAX_PINNED_BYTES.min(run.task.memory_bytes / 2))?;
    Ok((run.device.allocate_pinned(bytes)?, run.device.allocate(bytes)?))
}

/// A new pattern, and the words of one period of it.
fn new_pattern(run: &mut TestRun) -> (Pattern, Vec<u32>) {
    let pattern = Pattern::repeating(run.random.u32(..), TILE_CELLS);
    (pattern, (0..TILE_CELLS).flat_map(|address| pattern.cell(address)).collect())
}

/// The best of a few copies. The first is slower, while the data is still in the CPU's caches.
fn best_rate(
    buffer: &Buffer,
    mut copy: impl FnMut() -> Result<(), Problem>,
) -> Result<f64, Problem> {
    let mut best = 0.0_f64;
    for _ in 0..HOST_COPIES {
        let start = Instant::now();
        copy()?;
        best = best.max(buffer.bytes as f64 / start.elapsed().as_secs_f64());
    }
    Ok(best)
}

fn check_on_host(words: &[u32], pattern: Pattern, tile: &[u32]) -> Result<(), Problem> {
    if words.chunks(tile.len()).all(|part| part == tile) {
        return Ok(());
    }
    let mut cells = (0..).zip(words.as_chunks().0);
    match cells.find(|&(address, cell)| *cell != pattern.cell(address)) {
        Some((address, cell)) => Err(Problem::WrongResult(pattern.describe_error(address, *cell))),
        None => Err(Problem::WrongResult("host memory changed while it was read".to_owned())),
    }
}
