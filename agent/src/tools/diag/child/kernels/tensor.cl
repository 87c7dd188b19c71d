// Matrix products on NVIDIA's tensor cores. `tensor.rs` makes the operands and the answers, and
// defines TILES and CYCLES.

#define UNROLLED_FOR(index, count) _Pragma("unroll") for (int index = 0; index < count; index++)
#define NEGATIVE_ZERO 0x80000000u

// A lane's input is its four registers of each A tile, and then its two of each B tile. In one
// cycle each A tile is multiplied by each B tile.
#define TENSOR_WORKLOAD(name, shape_and_types)                                                  \
    uint name##_products(Input input, uint lane) {                                              \
        uint a[TILES][4], b[TILES][2], c[TILES][4], checksum = 0;                               \
        input += lane % 32;                                                                     \
        UNROLLED_FOR(tile, TILES) {                                                             \
            UNROLLED_FOR(i, 4) a[tile][i] = input[32 * (4 * tile + i)];                         \
            UNROLLED_FOR(i, 2) b[tile][i] = input[32 * (4 * TILES + 2 * tile + i)];             \
            UNROLLED_FOR(i, 4) c[tile][i] = 0;                                                  \
        }                                                                                       \
        _Pragma("unroll 2") for (int cycle = 0; cycle < CYCLES; cycle++) {                      \
            UNROLLED_FOR(turn, TILES) {                                                         \
                UNROLLED_FOR(tile, TILES) {                                                     \
                    asm volatile("mma.sync.aligned." shape_and_types                            \
                                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"               \
                                 " {%0, %1, %2, %3};"                                           \
                                 : "+r"(c[tile][0]), "+r"(c[tile][1]), "+r"(c[tile][2]),        \
                                   "+r"(c[tile][3])                                             \
                                 : "r"(a[tile][0]), "r"(a[tile][1]), "r"(a[tile][2]),           \
                                   "r"(a[tile][3]), "r"(b[(tile + turn) % TILES][0]),           \
                                   "r"(b[(tile + turn) % TILES][1]));                           \
                }                                                                               \
            }                                                                                   \
        }                                                                                       \
        /* PTX does not define the sign of a zero sum. */                                       \
        UNROLLED_FOR(tile, TILES) {                                                             \
            UNROLLED_FOR(i, 4)                                                                  \
                checksum = fold(checksum, c[tile][i] == NEGATIVE_ZERO ? 0 : c[tile][i]);        \
        }                                                                                       \
        return checksum;                                                                        \
    }                                                                                           \
    WORKLOAD(name, name##_products, get_local_id(0))

TENSOR_WORKLOAD(tensor_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32")
TENSOR_WORKLOAD(tensor_fp16, "m16n8k16.row.col.f32.f16.f16.f32")
TENSOR_WORKLOAD(tensor_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32")
TENSOR_WORKLOAD(tensor_int8, "m16n8k32.row.col.s32.s8.s8.s32")
