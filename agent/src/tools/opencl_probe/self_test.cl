// Each work-group scrambles its numbers and hands them back in reverse order, which takes integer
// arithmetic, local memory and a barrier. A work-group has at most 64 work-items.
__kernel void self_test(__global const uint *input, __global uint *output) {
    __local uint shared[64];
    size_t here = get_local_id(0);
    uint number = input[get_global_id(0)];
    shared[here] = (number ^ (number >> 15)) * 2654435761u;
    barrier(CLK_LOCAL_MEM_FENCE);
    output[get_global_id(0)] = shared[get_local_size(0) - 1 - here];
}
