// What all programs share. The host defines GROUP_SIZE, and HAS_PTX on NVIDIA's driver.

// The host must be able to predict each rounding.
#pragma OPENCL FP_CONTRACT OFF

#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void

// One-to-one, so a wrong bit is never lost. `checksum.rs` has the same two functions.
uint scramble(uint word) {
    word = (word + 0x7F4A7C15u) * 0x9E3779B1u;
    return word ^ (word >> 16);
}

uint fold(uint checksum, uint word) { return scramble(checksum ^ word); }

uint4 load_cell(__global const uint4 *cells, size_t index) { return cells[index]; }

void store_cell(__global uint4 *cells, size_t index, uint4 value) { cells[index] = value; }

// The SM that runs this work-item. Plain OpenCL can tell only the work-group.
uint current_unit(void) {
#ifdef HAS_PTX
    uint sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    return sm;
#else
    return get_group_id(0);
#endif
}

// The input is volatile, or the compiler would do the work once and not `repeats` times.
typedef volatile __global const uint *Input;

// A work-group's output is the launch's tag, its unit, and a checksum for each lane.
void write_output(__global uint *output, uint tag, uint lane, uint checksum) {
    output += get_group_id(0) * (GROUP_SIZE + 2);
    output[2 + lane] = checksum;
    if (lane == 0) {
        output[0] = tag;
        output[1] = current_unit();
    }
}

// All work-groups do the same work, so the host has to work out only one group's answers.
#define WORKLOAD(name, work, lane_of_item)                                    \
    KERNEL name(Input input, __global uint *output, uint tag, uint repeats) { \
        uint lane = lane_of_item, checksum = tag;                             \
        for (uint repeat = 0; repeat < repeats; repeat++)                     \
            checksum = fold(checksum, work(input, lane));                     \
        write_output(output, tag, lane, checksum);                            \
    }
