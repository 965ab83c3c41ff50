// Running totals over a warp or a block. Each includes the thread's own value.
#pragma once
#include "buffers.cuh"

__device__ inline unsigned warp_prefix_sum(unsigned value) {
    for (int step = 1; step < WARP; step *= 2) {
        const unsigned earlier = __shfl_up_sync(ALL_LANES, value, step);
        if (threadIdx.x % WARP >= step) value += earlier;
    }
    return value;
}

// A whole block calls this, with a barrier between one call and the next.
template <int WARPS = WARP>
__device__ inline unsigned block_prefix_sum(unsigned value, unsigned* of_all = nullptr) {
    __shared__ unsigned warp_totals[WARPS];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const unsigned total = warp_prefix_sum(value);
    if (lane == WARP - 1) warp_totals[warp] = total;
    __syncthreads();
    const unsigned own = lane < WARPS ? warp_totals[lane] : 0, so_far = warp_prefix_sum(own);
    if (of_all) *of_all = __shfl_sync(ALL_LANES, so_far, WARP - 1);
    return total + __shfl_sync(ALL_LANES, so_far - own, warp);
}
