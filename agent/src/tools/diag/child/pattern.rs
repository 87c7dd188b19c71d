//! The patterns that are written to memory, and the sweeps that write and check them.
#![allow(unsafe_code)]

use gpuinv_model::text::counted;

use super::{
    checksum::{scramble, unscramble},
    device::{Argument, Buffer, Device, Source},
};
use crate::tools::diag::protocol::Problem;

pub(super) const SOURCE: Source =
    Source { name: "memory.cl", text: include_str!("kernels/memory.cl"), constants: &[] };
pub(super) const CELL_BYTES: usize = size_of::<Cell>();

type Cell = [u32; 4];

/// Gives the content of each cell from its address, which counts cells.
#[derive(Clone, Copy)]
pub(super) struct Pattern {
    seed: u32,
    random_bits: u32,
    background: u32,
    address_mask: u64,
}

impl Pattern {
    /// No two cells have the same content, so a write to the wrong address is seen.
    pub(super) fn random(seed: u32) -> Self {
        Self { seed, random_bits: u32::MAX, background: 0, address_mask: u64::MAX }
    }

    /// Random content that repeats after `cells`, a power of two, so that the host makes it quickly.
    pub(super) fn repeating(seed: u32, cells: u64) -> Self {
        Self { address_mask: cells - 1, ..Self::random(seed) }
    }

    pub(super) fn solid(background: u32) -> Self {
        Self { random_bits: 0, background, ..Self::random(0) }
    }

    pub(super) fn inverted(self) -> Self {
        Self { background: !self.background, ..self }
    }

    pub(super) fn cell(self, address: u64) -> Cell {
        let address = address & self.address_mask;
        let x = scramble(address as u32 ^ self.seed);
        let y = scramble(x ^ (address >> 32) as u32);
        let z = scramble(y);
        [x, y, z, scramble(z)].map(|word| word & self.random_bits ^ self.background)
    }

    /// The address that this content belongs to, if the pattern is random and has it anywhere.
    fn address_of(self, cell: Cell) -> Option<u64> {
        let [x, y, ..] = cell.map(|word| word ^ self.background);
        let address = u64::from(unscramble(y) ^ x) << 32 | u64::from(unscramble(x) ^ self.seed);
        (self.random_bits != 0 && self.cell(address) == cell).then_some(address)
    }

    /// Says what is wrong with a cell, with addresses in bytes.
    pub(super) fn describe_error(self, address: u64, found: Cell) -> String {
        let in_bytes = |address: u64| address.wrapping_mul(CELL_BYTES as u64);
        let (expected, start) = (self.cell(address), in_bytes(address));
        let owner = self.address_of(found).or_else(|| self.inverted().address_of(found));
        if let Some(owner) = owner.filter(|&owner| owner != address & self.address_mask) {
            return format!("address {start:#x} holds what was written to {:#x}", in_bytes(owner));
        }
        let word = (0..found.len()).find(|&word| found[word] != expected[word]).unwrap_or(0);
        let (found, expected) = (found[word], expected[word]);
        format!(
            "address {:#x} holds {found:#010x} and should hold {expected:#010x} (bits {:#010x})",
            start.wrapping_add(4 * word as u64),
            found ^ expected
        )
    }
}

/// One pass over memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sweep {
    Write,
    Check,
    /// Checks each cell and writes its inverse, from the lowest address up.
    InvertUp,
    InvertDown,
}

pub(super) struct Sweeper<'a> {
    device: &'a Device,
    status: Buffer,
}

impl<'a> Sweeper<'a> {
    pub(super) fn new(device: &'a Device) -> Result<Self, Problem> {
        Ok(Self { device, status: device.allocate(size_of::<[u32; 7]>())? })
    }

    /// Sweeps one buffer, whose first cell has the address `first`.
    pub(super) fn sweep(
        &self,
        sweep: Sweep,
        pattern: Pattern,
        buffer: &Buffer,
        first: u64,
    ) -> Result<(), Problem> {
        let device = self.device;
        let kernel = device.kernel(&SOURCE, "sweep")?;
        let groups = buffer.bytes / CELL_BYTES / device.group_size;
        let mut status = [0; 7];
        device.write(&self.status, &status)?;
        let arguments = [
            Argument::Buffer(buffer),
            Argument::Buffer(&self.status),
            Argument::U64(first),
            Argument::U64(pattern.address_mask),
            Argument::U32(pattern.seed),
            Argument::U32(pattern.random_bits),
            Argument::U32(pattern.background),
            Argument::U32((sweep != Sweep::Write).into()),
            Argument::U32((sweep != Sweep::Check).into()),
            Argument::U32((sweep == Sweep::InvertDown).into()),
        ];
        // SAFETY: these are the kernel's arguments. It touches one cell for each work-item, and
        // seven words of status.
        unsafe { device.launch(kernel, groups, &arguments)? };
        device.read(&self.status, &mut status)?;

        let [groups_run, wrong_cells, index, found @ ..] = status;
        if wrong_cells > 0 {
            let error = pattern.describe_error(first + u64::from(index), found);
            let count = counted(wrong_cells as usize, "wrong cell");
            return Err(Problem::WrongResult(format!("{error}; {count} in its buffer")));
        }
        if groups_run as usize != groups {
            return Err(Problem::WrongResult(format!(
                "work never ran: {groups_run} of {groups} work-groups swept the buffer at {:#x}",
                first * CELL_BYTES as u64
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_from_another_address_names_it_even_beyond_64_gib() {
        let pattern = Pattern::random(7);
        for written in [pattern, pattern.inverted()] {
            assert_eq!(
                pattern.describe_error(0x10, written.cell(0x1_0000_0010)),
                "address 0x100 holds what was written to 0x1000000100"
            );
        }
    }

    #[test]
    fn a_wrong_bit_names_its_word() {
        assert_eq!(
            Pattern::solid(0).describe_error(0x10, [0, 0, 0x400, 0]),
            "address 0x108 holds 0x00000400 and should hold 0x00000000 (bits 0x00000400)"
        );
    }
}
