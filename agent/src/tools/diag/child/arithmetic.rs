//! The workloads of `arithmetic.cl`, and the host's answers to them.

use fastrand::Rng;

use super::{
    checksum::{fold, scramble},
    device::{Device, Source},
    workload::{Operands, Workload},
};

const STEPS: usize = 64;
const CHAINS: usize = 8;
const CHAIN_LENGTH: usize = 2048;
const CHAIN_TERM: f32 = 0.703_125;
/// 16 KiB for a work-group, which is half of what every device must have.
const LOCAL_WORDS: usize = 16;

const SOURCE: Source = Source {
    name: "arithmetic.cl",
    text: include_str!("kernels/arithmetic.cl"),
    constants: &[
        ("STEPS", STEPS),
        ("CHAINS", CHAINS),
        ("CHAIN_LENGTH", CHAIN_LENGTH),
        ("LOCAL_WORDS", LOCAL_WORDS),
    ],
};

pub(super) const INTEGER: Workload = Workload {
    name: "integer",
    source: &SOURCE,
    kernel: "check_integer",
    unsupported: |_| None,
    generate: |random, lanes| run_steps(random, lanes, integer_step),
    operations: 0,
};
pub(super) const LOCAL_MEMORY: Workload = Workload {
    name: "local memory",
    kernel: "check_local_memory",
    generate: exchange_words,
    ..INTEGER
};
pub(super) const FP32: Workload = Workload {
    name: "FP32",
    kernel: "check_fp32",
    generate: |random, lanes| run_steps(random, lanes, fp32_step),
    ..INTEGER
};
pub(super) const FP64: Workload = Workload {
    name: "FP64",
    kernel: "check_fp64",
    unsupported: lacks_fp64,
    generate: |random, lanes| run_steps(random, lanes, fp64_step),
    ..INTEGER
};
pub(super) const FP16: Workload = Workload {
    name: "FP16",
    kernel: "check_fp16",
    generate: |random, lanes| run_steps(random, lanes, fp16_step),
    ..INTEGER
};
pub(super) const FP32_LOAD: Workload = Workload {
    kernel: "load_fp32",
    generate: |random, lanes| run_each_lane(random, lanes, fp32_chains),
    operations: 2 * CHAINS * CHAIN_LENGTH,
    ..FP32
};
pub(super) const FP64_LOAD: Workload = Workload {
    kernel: "load_fp64",
    generate: |random, lanes| run_each_lane(random, lanes, fp64_chains),
    operations: 2 * CHAINS * CHAIN_LENGTH,
    ..FP64
};

fn lacks_fp64(device: &Device) -> Option<&'static str> {
    (!device.has_fp64).then_some("the device has no FP64")
}

fn run_each_lane(random: &mut Rng, lanes: usize, work: impl Fn(u32) -> u32) -> Operands {
    let input: Vec<_> = (0..lanes).map(|_| random.u32(..)).collect();
    Operands { answers: input.iter().map(|&seed| work(seed)).collect(), input }
}

fn run_steps(random: &mut Rng, lanes: usize, step: fn(u32) -> u32) -> Operands {
    run_each_lane(random, lanes, |seed| (0..STEPS).fold(seed, |state, _| step(state)))
}

fn integer_step(state: u32) -> u32 {
    let a = scramble(state);
    let b = scramble(a);
    let high = ((u64::from(a) * u64::from(b)) >> 32) as u32;
    let state = fold(state, high.wrapping_add(a.count_ones() + b.leading_zeros()));
    fold(state, a.rotate_left(b).wrapping_sub(a / ((b >> 20) + 1)))
}

fn exchange_words(random: &mut Rng, lanes: usize) -> Operands {
    let input: Vec<_> = (0..lanes).map(|_| random.u32(..)).collect();
    let word = |lane: usize, row: usize| {
        scramble(input[(lane + 37 * (row + 1)) % lanes].wrapping_add(row as u32))
    };
    let read = |lane| (0..LOCAL_WORDS).map(|row| word(lane, row)).fold(0, fold);
    Operands { answers: (0..lanes).map(read).collect(), input }
}

fn make_float(bits: u32) -> f32 {
    f32::from_bits(bits & 0x87FF_FFFF | 0x3800_0000)
}

fn fold_float(checksum: u32, number: f32) -> u32 {
    fold(checksum, number.to_bits())
}

fn fp32_step(state: u32) -> u32 {
    let [a, b, c] = [1, 2, 3].map(|operand| make_float(fold(state, operand)));
    [a.mul_add(b, c), a * b, a + c].into_iter().fold(state, fold_float)
}

fn fp32_chains(seed: u32) -> u32 {
    let factor = f32::from_bits(0xBF80_0000 | seed & 0x3FF);
    let chain = |chain| repeat(make_float(fold(seed, chain)), |x| x.mul_add(factor, CHAIN_TERM));
    (1..=CHAINS as u32).map(chain).fold(0, fold_float)
}

fn double_from_words(high: u32, low: u32) -> f64 {
    f64::from_bits(u64::from(high) << 32 | u64::from(low))
}

fn make_double(bits: u32) -> f64 {
    double_from_words(bits & 0x80FF_FFFF | 0x3F00_0000, scramble(bits))
}

fn fold_double(checksum: u32, number: f64) -> u32 {
    fold(fold(checksum, number.to_bits() as u32), (number.to_bits() >> 32) as u32)
}

fn fp64_step(state: u32) -> u32 {
    let [a, b, c] = [1, 2, 3].map(|operand| make_double(fold(state, operand)));
    [a.mul_add(b, c), a * b, a + c].into_iter().fold(state, fold_double)
}

fn fp64_chains(seed: u32) -> u32 {
    let factor = double_from_words(0xBFF0_0000 | seed >> 25, seed);
    let term = f64::from(CHAIN_TERM);
    let chain = |chain| repeat(make_double(fold(seed, chain)), |x| x.mul_add(factor, term));
    (1..=CHAINS as u32).map(chain).fold(0, fold_double)
}

fn repeat<T>(mut number: T, step: impl Fn(T) -> T) -> T {
    for _ in 0..CHAIN_LENGTH {
        number = step(number);
    }
    number
}

fn fp16_step(state: u32) -> u32 {
    let a = fold(state, 1) & 0x87FF_87FF | 0x3800_3800;
    let b = fold(state, 2) & 0x83FF_83FF | 0x3C00_3C00;
    let c = fold(state, 3) & 0x07FF_07FF | 0x3800_3800 | (a ^ b) & 0x8000_8000;
    // The sum is exact as an `f32`, so it is rounded only once.
    let half = |shift: u32| {
        let [a, b, c] = [a, b, c].map(|pair| from_half((pair >> shift) as u16));
        u32::from(to_half(a * b + c)) << shift
    };
    fold(state, half(0) | half(16))
}

/// The difference between the exponent biases of `f32` and FP16, in place in an FP16 number.
const REBIAS: u32 = (127 - 15) << 10;

/// For normal numbers only.
fn from_half(half: u16) -> f32 {
    let half = u32::from(half);
    f32::from_bits((half & 0x8000) << 16 | ((half & 0x7FFF) + REBIAS) << 13)
}

/// Rounds to the nearest, and a tie to even. For results in FP16's normal range only.
pub(super) fn to_half(number: f32) -> u16 {
    let magnitude = number.abs().to_bits();
    let rounded = (magnitude + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    (number.to_bits() >> 16 & 0x8000 | (rounded - REBIAS)) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_round_to_the_nearest_and_ties_to_even() {
        let step = 2.0_f32.powi(-10);
        assert_eq!((from_half(0x3C01), from_half(0xC000)), (1.0 + step, -2.0));
        let cases = [(0.5, 0x3C00), (0.75, 0x3C01), (1.5, 0x3C02), (1023.5, 0x4000)];
        for (steps, half) in cases {
            assert_eq!(to_half(1.0 + steps * step), half);
            assert_eq!(to_half(-1.0 - steps * step), half | 0x8000);
        }
    }
}
