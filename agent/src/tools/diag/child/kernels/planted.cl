// Faulty versions of the functions in `common.cl`, for the tests of `diag` itself.

// In each buffer, the cell at 0x12340, and two that differ from it in one address line.
#define FAULTY_CELL 0x1234
#define OTHER_CELL (FAULTY_CELL | 0x10000)
#define FAR_CELL (FAULTY_CELL | 0x80000)
#define FAULTY_BIT ((uint4)(0, 0x20, 0, 0))
#define FAULTY_UNIT 5

#if defined(PLANT_flipped_bit)
#define store_cell(cells, index, value) \
    store_cell(cells, index, (index) == FAULTY_CELL ? (value) ^ FAULTY_BIT : (value))

#elif defined(PLANT_flipped_read)
#define load_cell(cells, index) \
    ((index) == FAULTY_CELL ? load_cell(cells, index) ^ FAULTY_BIT : load_cell(cells, index))

#elif defined(PLANT_stuck_bit)
#define store_cell(cells, index, value) \
    store_cell(cells, index, (index) == FAULTY_CELL ? (value) | FAULTY_BIT : (value))

#elif defined(PLANT_coupled_bits)
// When the bit rises in one cell, it rises in the other too.
void store_coupled(__global uint4 *cells, size_t index, uint4 value) {
    if (index == FAR_CELL && (value.y & ~cells[index].y & FAULTY_BIT.y) != 0)
        atomic_or((__global uint *)(cells + FAULTY_CELL) + 1, FAULTY_BIT.y);
    cells[index] = value;
}
#define store_cell store_coupled

#elif defined(PLANT_alias)
#define ALIASED(index) ((index) == OTHER_CELL ? FAULTY_CELL : (index))
#define load_cell(cells, index) load_cell(cells, ALIASED(index))
#define store_cell(cells, index, value) store_cell(cells, ALIASED(index), value)

#elif defined(PLANT_wrong_unit)
// One lane of one unit gets the lowest bit of its results wrong.
uint fold_wrongly(uint checksum, uint word) {
    return fold(checksum, word ^ (get_local_id(0) == 7 && current_unit() == FAULTY_UNIT));
}
#define fold fold_wrongly
#endif
