//! The `memory` test: march tests over many buffers, which count as one range of addresses.

use std::time::Instant;

use super::{
    TestRun,
    compute::BackgroundLoad,
    device::{Buffer, Device},
    pattern::{
        CELL_BYTES, Pattern,
        Sweep::{self, Check, InvertDown, InvertUp, Write},
        Sweeper,
    },
};
use crate::tools::diag::protocol::{Answer, Measurement, Problem};

const MIB: u64 = 1 << 20;
const MAX_BUFFER_BYTES: u64 = 1 << 30;

/// March C-: each bit rises and falls in both orders, which finds stuck bits, wrong addresses, and
/// bits that are coupled to those of other cells.
const MARCH_C_MINUS: &[Sweep] = &[Write, InvertUp, InvertUp, InvertDown, InvertDown, Check];
const WRITE_AND_INVERT: &[Sweep] = &[Write, InvertUp, Check];
/// Any two bits of a word differ in one of these, which finds coupling within a word.
const BACKGROUNDS: [u32; 6] = [0, 0x5555_5555, 0x3333_3333, 0x0F0F_0F0F, 0x00FF_00FF, 0x0000_FFFF];

pub(super) fn test(run: &mut TestRun) -> Answer {
    let mut load = BackgroundLoad::start(run)?;
    let start = Instant::now();
    let sweeper = Sweeper::new(run.device)?;
    let buffers = allocate(run.device, run.task.memory_bytes)?;
    let mut passes = 0;
    'rounds: for round in 0.. {
        let random = (Pattern::random(run.random.u32(..)), MARCH_C_MINUS);
        let solid = BACKGROUNDS.map(|background| (Pattern::solid(background), WRITE_AND_INVERT));
        for (mut pattern, sweeps) in [random].into_iter().chain(solid) {
            // The first round is always completed, so that a pass means every pattern.
            if round > 0 && start.elapsed() >= run.task.duration {
                break 'rounds;
            }
            for &sweep in sweeps {
                let mut order: Vec<_> = buffers.iter().collect();
                if sweep == InvertDown {
                    order.reverse();
                }
                for (first, buffer) in order {
                    sweeper.sweep(sweep, pattern, buffer, *first)?;
                    load.catch_up(run)?;
                }
                if matches!(sweep, InvertUp | InvertDown) {
                    pattern = pattern.inverted();
                }
                passes += 1;
            }
        }
    }
    let bytes: usize = buffers.iter().map(|(_, buffer)| buffer.bytes).sum();
    Ok(Measurement {
        value: Some(bytes as f64 / f64::from(1 << 30)),
        detail: Some(format!("{passes} passes")),
    })
}

/// The size of one buffer, at most `wanted`. Whole MiB divide evenly into work-groups.
pub(super) fn buffer_size(device: &Device, wanted: u64) -> Result<usize, Problem> {
    match wanted.min(device.max_buffer_bytes).min(MAX_BUFFER_BYTES) / MIB * MIB {
        0 => Err(Problem::NotRun("too little memory is free".to_owned())),
        bytes => Ok(bytes as usize),
    }
}

/// Returns the buffers, each with the address of its first cell.
fn allocate(device: &Device, total_bytes: u64) -> Result<Vec<(u64, Buffer)>, Problem> {
    let mut buffers = Vec::new();
    let mut allocated = 0;
    while buffers.is_empty() || total_bytes - allocated >= MIB {
        let bytes = buffer_size(device, total_bytes - allocated)?;
        buffers.push((allocated / CELL_BYTES as u64, device.allocate(bytes)?));
        allocated += bytes as u64;
    }
    Ok(buffers)
}
