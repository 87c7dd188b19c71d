// Arithmetic whose every result bit is defined by OpenCL. `arithmetic.rs` repeats it on the host,
// and defines STEPS, CHAINS, CHAIN_LENGTH and LOCAL_WORDS.

// Each work-group shifts the lanes, so that a hardware lane meets many operands.
#define SHIFTED_LANE ((get_local_id(0) + get_group_id(0)) % GROUP_SIZE)

uint integer_steps(Input input, uint lane) {
    uint state = input[lane];
    for (int step = 0; step < STEPS; step++) {
        uint a = scramble(state), b = scramble(a);
        state = fold(state, mul_hi(a, b) + popcount(a) + clz(b));
        state = fold(state, rotate(a, b) - a / ((b >> 20) + 1));
    }
    return state;
}
WORKLOAD(check_integer, integer_steps, SHIFTED_LANE)

// Each lane writes its words, and reads those of other lanes.
KERNEL check_local_memory(Input input, __global uint *output, uint tag, uint repeats) {
    __local uint words[LOCAL_WORDS][GROUP_SIZE];
    uint lane = SHIFTED_LANE, checksum = tag;
    for (uint repeat = 0; repeat < repeats; repeat++) {
        uint seed = input[lane], read = 0;
        for (uint row = 0; row < LOCAL_WORDS; row++) words[row][lane] = scramble(seed + row);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint row = 0; row < LOCAL_WORDS; row++)
            read = fold(read, words[row][(lane + 37 * (row + 1)) % GROUP_SIZE]);
        barrier(CLK_LOCAL_MEM_FENCE);
        checksum = fold(checksum, read);
    }
    write_output(output, tag, lane, checksum);
}

// A magnitude from 2^-15 to 2. No result is then subnormal, which a device may flush to zero.
float make_float(uint bits) { return as_float((bits & 0x87FFFFFFu) | 0x38000000u); }

uint fold_float(uint checksum, float number) { return fold(checksum, as_uint(number)); }

uint fp32_steps(Input input, uint lane) {
    uint state = input[lane];
    for (int step = 0; step < STEPS; step++) {
        float a = make_float(fold(state, 1)), b = make_float(fold(state, 2));
        float c = make_float(fold(state, 3));
        state = fold_float(fold_float(fold_float(state, fma(a, b, c)), a * b), a + c);
    }
    return state;
}
WORKLOAD(check_fp32, fp32_steps, SHIFTED_LANE)

// Independent chains of fused multiply-adds, which keep the pipelines full. The factor is just
// below -1, so that an error neither fades nor overflows. The term is a constant, because with
// three operands in registers Hopper reaches only 91% of its FP64 speed.
#define FMA_CHAINS(name, type, make, make_factor, fold_number)                              \
    uint name(Input input, uint lane) {                                                     \
        uint seed = input[lane];                                                            \
        type factor = make_factor(seed), chains[CHAINS];                                    \
        _Pragma("unroll") for (int chain = 0; chain < CHAINS; chain++)                      \
            chains[chain] = make(fold(seed, chain + 1));                                    \
        _Pragma("unroll 1") for (int block = 0; block < CHAIN_LENGTH / 32; block++) {       \
            _Pragma("unroll") for (int step = 0; step < 32; step++) {                       \
                _Pragma("unroll") for (int chain = 0; chain < CHAINS; chain++)              \
                    chains[chain] = fma(chains[chain], factor, (type)0.703125f);            \
            }                                                                               \
        }                                                                                   \
        uint checksum = 0;                                                                  \
        _Pragma("unroll") for (int chain = 0; chain < CHAINS; chain++)                      \
            checksum = fold_number(checksum, chains[chain]);                                \
        return checksum;                                                                    \
    }

float float_factor(uint bits) { return as_float(0xBF800000u | (bits & 0x3FFu)); }
FMA_CHAINS(fp32_chains, float, make_float, float_factor, fold_float)
WORKLOAD(load_fp32, fp32_chains, SHIFTED_LANE)

#ifdef HAS_FP64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

double make_double(uint bits) {
    return as_double(upsample((bits & 0x80FFFFFFu) | 0x3F000000u, scramble(bits)));
}

uint fold_double(uint checksum, double number) {
    return fold(fold(checksum, (uint)as_ulong(number)), (uint)(as_ulong(number) >> 32));
}

uint fp64_steps(Input input, uint lane) {
    uint state = input[lane];
    for (int step = 0; step < STEPS; step++) {
        double a = make_double(fold(state, 1)), b = make_double(fold(state, 2));
        double c = make_double(fold(state, 3));
        state = fold_double(fold_double(fold_double(state, fma(a, b, c)), a * b), a + c);
    }
    return state;
}
WORKLOAD(check_fp64, fp64_steps, SHIFTED_LANE)

double double_factor(uint bits) { return as_double(upsample(0xBFF00000u | (bits >> 25), bits)); }
FMA_CHAINS(fp64_chains, double, make_double, double_factor, fold_double)
WORKLOAD(load_fp64, fp64_chains, SHIFTED_LANE)
#endif

// A fused multiply-add on two pairs of halves.
#if defined(HAS_PTX_FP16)
// NVIDIA's OpenCL has no `half` arithmetic.
uint fma_halves(uint a, uint b, uint c) {
    uint result;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}
#elif defined(HAS_FP16)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
uint fma_halves(uint a, uint b, uint c) {
    return as_uint(fma(as_half2(a), as_half2(b), as_half2(c)));
}
#else
// The device can only convert. The operands are such that the sum is exact as a float.
float2 widen(uint halves) { return vload_half2(0, (const half *)&halves); }
uint fma_halves(uint a, uint b, uint c) {
    uint result;
    vstore_half2_rte(widen(a) * widen(b) + widen(c), 0, (half *)&result);
    return result;
}
#endif

// Magnitudes from 0.5 to 2. The term has the product's sign, so that no result is subnormal.
uint fp16_steps(Input input, uint lane) {
    uint state = input[lane];
    for (int step = 0; step < STEPS; step++) {
        uint a = (fold(state, 1) & 0x87FF87FFu) | 0x38003800u;
        uint b = (fold(state, 2) & 0x83FF83FFu) | 0x3C003C00u;
        uint c = (fold(state, 3) & 0x07FF07FFu) | 0x38003800u | ((a ^ b) & 0x80008000u);
        state = fold(state, fma_halves(a, b, c));
    }
    return state;
}
WORKLOAD(check_fp16, fp16_steps, SHIFTED_LANE)
