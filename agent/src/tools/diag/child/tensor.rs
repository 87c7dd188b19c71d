//! The workloads of `tensor.cl`, and the host's answers to them.
//!
//! NVIDIA does not define how tensor cores round, so the operands are chosen so that nothing is
//! rounded. They are integers of 8 bits, times a power of two for each row of A and column of B.
//! The four B tiles add up to -1, 0 or 1 in each element, so every sum stays below 2^24.

use std::array;

use fastrand::Rng;

use super::{
    arithmetic::to_half,
    checksum::fold,
    device::{Device, Source},
    workload::{Operands, Workload},
};

const TILES: usize = 4;
const CYCLES: usize = 512;
const WARP: usize = 32;
/// The rows of A, and the columns of B.
const ROWS: usize = 16;
const COLUMNS: usize = 8;

const SOURCE: Source = Source {
    name: "tensor.cl",
    text: include_str!("kernels/tensor.cl"),
    constants: &[("TILES", TILES), ("CYCLES", CYCLES)],
};

pub(super) const BF16: Workload = Workload {
    name: "tensor BF16",
    source: &SOURCE,
    kernel: "tensor_bf16",
    unsupported: lacks_tensor_cores,
    generate: |random, lanes| Matrices::random(random, Format::Bf16).operands(lanes),
    operations: CYCLES * TILES * TILES * 2 * ROWS * COLUMNS * Format::Bf16.depth() / WARP,
};
pub(super) const FP16: Workload = Workload {
    name: "tensor FP16",
    kernel: "tensor_fp16",
    generate: |random, lanes| Matrices::random(random, Format::Fp16).operands(lanes),
    ..BF16
};
pub(super) const TF32: Workload = Workload {
    name: "tensor TF32",
    kernel: "tensor_tf32",
    generate: |random, lanes| Matrices::random(random, Format::Tf32).operands(lanes),
    operations: 0,
    ..BF16
};
pub(super) const INT8: Workload = Workload {
    name: "tensor INT8",
    kernel: "tensor_int8",
    generate: |random, lanes| Matrices::random(random, Format::Int8).operands(lanes),
    operations: 0,
    ..BF16
};

fn lacks_tensor_cores(device: &Device) -> Option<&'static str> {
    (device.ptx < Some((8, 0))).then_some("only for NVIDIA's compute capability 8.0 and later")
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Bf16,
    Fp16,
    Tf32,
    Int8,
}

impl Format {
    const fn per_register(self) -> usize {
        match self {
            Self::Tf32 => 1,
            Self::Bf16 | Self::Fp16 => 2,
            Self::Int8 => 4,
        }
    }

    /// The columns of A and the rows of B: two registers in each of four lanes.
    const fn depth(self) -> usize {
        8 * self.per_register()
    }

    fn encode(self, integer: i32, exponent: i32) -> u32 {
        let number = scale(integer, exponent);
        match self {
            Self::Bf16 => number.to_bits() >> 16,
            Self::Fp16 => to_half(number).into(),
            Self::Tf32 => number.to_bits(),
            Self::Int8 => (integer as u8).into(),
        }
    }

    /// Packs the elements that `lane` holds of a row of A or a column of B, in one of two registers.
    fn pack(self, line: &Line, lane: usize, register: usize) -> u32 {
        let count = self.per_register();
        let elements = &line.integers[(4 * register + lane % 4) * count..][..count];
        let place = |at: usize| self.encode(elements[at], line.exponent) << (32 / count * at);
        (0..count).map(place).sum()
    }
}

fn scale(integer: i32, exponent: i32) -> f32 {
    integer as f32 * f32::from_bits(((127 + exponent) as u32) << 23)
}

/// A row of A, or a column of B.
struct Line {
    integers: Vec<i32>,
    exponent: i32,
}

struct Matrices {
    format: Format,
    /// By tile, and then by row.
    a: [[Line; ROWS]; TILES],
    /// By column, and then by tile.
    b: [[Line; TILES]; COLUMNS],
}

impl Matrices {
    fn random(random: &mut Rng, format: Format) -> Self {
        // Magnitudes are from `low` to twice that, so that every bit of a BF16 is used.
        let low = if format == Format::Int8 { 64 } else { 128 };
        let sign = |random: &mut Rng| if random.bool() { 1 } else { -1 };
        let row = |random: &mut Rng| Line {
            exponent: random.i32(-7..=7),
            integers: (0..format.depth())
                .map(|_| sign(random) * random.i32(low..2 * low))
                .collect(),
        };
        let nearly_cancelling = |random: &mut Rng| {
            let [p, q] = [(); 2].map(|()| random.i32(low + low / 4..2 * low - low / 4));
            let (shift, sum) = (random.i32(1 - low / 4..low / 4), random.i32(-1..=1));
            let sign = sign(random);
            [p, -q, q + shift, sum - p - shift].map(|integer| sign * integer)
        };
        let column = |random: &mut Rng| {
            let exponent = random.i32(-7..=7);
            let elements: Vec<_> = (0..format.depth()).map(|_| nearly_cancelling(random)).collect();
            array::from_fn(|tile| Line {
                exponent,
                integers: elements.iter().map(|tiles| tiles[tile]).collect(),
            })
        };
        let a = array::from_fn(|_| array::from_fn(|_| row(random)));
        Self { format, a, b: array::from_fn(|_| column(random)) }
    }

    /// Spreads the matrices over a warp's registers, as PTX's `mma.m16n8k*` defines. Every warp
    /// gets the same.
    fn operands(&self, lanes: usize) -> Operands {
        let mut input = Vec::new();
        for rows in &self.a {
            for register in 0..4 {
                let row = |lane: usize| &rows[lane / 4 + 8 * (register % 2)];
                input.extend((0..WARP).map(|lane| self.format.pack(row(lane), lane, register / 2)));
            }
        }
        for tile in 0..TILES {
            for register in 0..2 {
                let column = |lane: usize| &self.b[lane / 4][tile];
                input.extend((0..WARP).map(|lane| self.format.pack(column(lane), lane, register)));
            }
        }
        let checksum = |lane: usize| {
            let registers = self.a.iter().flat_map(|rows| {
                (0..4).map(move |at| {
                    self.result(&rows[lane / 4 + 8 * (at / 2)], lane % 4 * 2 + at % 2)
                })
            });
            registers.fold(0, fold)
        };
        let warp: [u32; WARP] = array::from_fn(checksum);
        Operands { input, answers: warp.into_iter().cycle().take(lanes).collect() }
    }

    /// The bits of one element of an accumulator after all cycles.
    fn result(&self, row: &Line, column: usize) -> u32 {
        let tiles = &self.b[column];
        let products = tiles.iter().flat_map(|tile| row.integers.iter().zip(&tile.integers));
        let sum = CYCLES as i32 * products.map(|(a, b)| a * b).sum::<i32>();
        match self.format {
            Format::Int8 => sum as u32,
            _ => scale(sum, row.exponent + tiles[0].exponent).to_bits(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        /// If this failed, a good card would round, and fail the test.
        #[test]
        fn every_operand_fits_its_format_and_no_sum_needs_rounding(seed: u64) {
            for (format, max) in [(Format::Bf16, 255), (Format::Int8, 127)] {
                let Matrices { a, b, .. } = Matrices::random(&mut Rng::with_seed(seed), format);
                let lines = a.as_flattened().iter().chain(b.as_flattened());
                assert!(lines.flat_map(|line| &line.integers).all(|it| it.abs() <= max));
                for (tiles, at) in b.iter().flat_map(|it| (0..format.depth()).map(move |at| (it, at))) {
                    assert!(tiles.iter().map(|tile| tile.integers[at]).sum::<i32>().abs() <= 1);
                }
                let (depth, max) = (format.depth(), max as usize);
                assert!(depth * max * (CYCLES + TILES * max) < 1 << 24);
            }
        }
    }
}
