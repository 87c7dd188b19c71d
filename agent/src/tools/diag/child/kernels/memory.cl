// Writes, checks and copies memory in cells of 16 bytes. `pattern.rs` has the same pattern.

uint4 pattern(ulong address, uint seed, uint random_bits, uint background) {
    uint x = scramble((uint)address ^ seed);
    uint y = scramble(x ^ (uint)(address >> 32));
    uint z = scramble(y);
    return ((uint4)(x, y, z, scramble(z)) & random_bits) ^ background;
}

// One element of a march test. A sweep that both reads and writes inverts each cell.
// `status` gets the work-groups that ran, the wrong cells, and one wrong cell's index and content.
KERNEL sweep(__global uint4 *cells, __global uint *status, ulong first_address, ulong address_mask,
             uint seed, uint random_bits, uint background, uint reads, uint writes,
             uint descending) {
    size_t index = descending ? get_global_size(0) - 1 - get_global_id(0) : get_global_id(0);
    uint4 value = pattern((first_address + index) & address_mask, seed, random_bits, background);
    if (reads) {
        uint4 found = load_cell(cells, index);
        uint4 wrong = found ^ value;
        if ((wrong.x | wrong.y | wrong.z | wrong.w) != 0 && atomic_inc(status + 1) == 0) {
            status[2] = index;
            vstore4(found, 0, status + 3);
        }
        value = ~value;
    }
    if (writes) store_cell(cells, index, value);
    if (get_local_id(0) == 0) atomic_inc(status);
}

KERNEL copy(__global const uint4 *restrict from, __global uint4 *restrict to) {
    to[get_global_id(0)] = from[get_global_id(0)];
}
