// Thinning out a crowded image's best candidates with the whole GPU, before one block walks them.
//
// A candidate's rival is a better one of its group that overlaps it. One that has no rival is certain to be
// kept, so those whose rival it is are certain not to be. Removing them cannot change the result of greedy NMS,
// and on real images they are about three in four.
#pragma once
#include "chunks.cuh"
#include "overlap.cuh"

// So few are walked sooner than they are thinned out.
constexpr int FEW_CANDIDATES = 256;
constexpr int LISTED_PER_THREAD = SHORTLIST / SELECT_THREADS;
constexpr int LANES_PER_CANDIDATE = 8;
constexpr short NO_RIVAL = -1;

// The list is ordered by a hash of the group, and then roughly by score: a cell for each pair of those.
constexpr int SCORE_BINS = CLASS_AGNOSTIC || CLASSES == 1 ? SELECT_THREADS : CLASSES <= 16 ? 64 : 16;

__device__ inline int cell_of(Key key) {
    constexpr unsigned BIN_WIDTH = (10 << 23) / SCORE_BINS;  // The bins span scores from 1 down to 2^-10.
    const unsigned top = score_bits(1) >> 32, depth = top - min(unsigned(key >> 32), top);
    return group_of(key) % (SELECT_THREADS / SCORE_BINS) * SCORE_BINS + min(depth / BIN_WIDTH, SCORE_BINS - 1u);
}

KERNEL(shortlist, SELECT_THREADS) {
    __shared__ Key keys[SHORTLIST];
    __shared__ unsigned starts[SELECT_THREADS + 1];
    Workspace& work = buffers.workspace<Workspace>();
    Shortlist& list = work.shortlist;
    Pending pending = all_pending(work.keys, work.count, work.count);
    starts[threadIdx.x] = 0;
    const unsigned taken = pending.count > FEW_CANDIDATES ? take_best(pending, keys) : 0;
    if (threadIdx.x == 0) list.left = pending.count, list.ceiling = pending.ceiling, list.size = 0;
    if (!taken) return;

    float4 boxes[LISTED_PER_THREAD];
    int places[LISTED_PER_THREAD];
    auto index = [](int i) { return i * SELECT_THREADS + threadIdx.x; };
#pragma unroll
    for (int i = 0; i < LISTED_PER_THREAD; ++i) boxes[i] = index(i) < taken ? box_at(buffers, box_of(keys[index(i)])) : float4{};
#pragma unroll
    for (int i = 0; i < LISTED_PER_THREAD; ++i)
        places[i] = index(i) < taken && is_finite(boxes[i]) ? int(atomicAdd(&starts[cell_of(keys[index(i)])], 1)) : -1;
    __syncthreads();
    const unsigned size = starts[threadIdx.x], end = block_prefix_sum(size);
    starts[threadIdx.x] = end - size;
    if (threadIdx.x == SELECT_THREADS - 1) list.size = starts[SELECT_THREADS] = end;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < LISTED_PER_THREAD; ++i) {
        if (places[i] < 0) continue;
        const int cell = cell_of(keys[index(i)]), place = starts[cell] + places[i];
        list.keys[place] = keys[index(i)], list.boxes[place] = boxes[i];
        list.spans[place] = {short(starts[cell - cell % SCORE_BINS]), short(starts[cell + 1])};
    }
}

// The search ends at the first rival. That is among the best, and so the likeliest to be kept.
KERNEL(find_rivals, SCAN_THREADS) {
    constexpr int IN_FLIGHT = 8;
    Shortlist& list = buffers.workspace<Workspace>().shortlist;
    const unsigned size = list.size, thread = blockIdx.x * SCAN_THREADS + threadIdx.x;
    if (thread / WARP * WARP / LANES_PER_CANDIDATE >= size) return;
    const unsigned place = min(thread / LANES_PER_CANDIDATE, size - 1), share = thread % LANES_PER_CANDIDATE;
    const Key key = list.keys[place];
    const float4 box = list.boxes[place];
    const Span span = list.spans[place];

    int rival = SHORTLIST;
    for (int first = span.first; __any_sync(ALL_LANES, rival == SHORTLIST && first < span.end); first += IN_FLIGHT * LANES_PER_CANDIDATE) {
        auto other = [&](int i) { return min(first + i * LANES_PER_CANDIDATE + int(share), span.end - 1); };
        float4 boxes[IN_FLIGHT];
        unsigned overlapping = 0;
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) boxes[i] = list.boxes[other(i)];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) overlapping |= unsigned(overlaps(boxes[i], box)) << i;
        for (; overlapping && rival == SHORTLIST; overlapping &= overlapping - 1) {
            const int found = other(__ffs(overlapping) - 1);
            if (list.keys[found] > key && group_of(list.keys[found]) == group_of(key)) rival = found;
        }
        for (int step = LANES_PER_CANDIDATE / 2; step > 0; step /= 2) rival = min(rival, __shfl_xor_sync(ALL_LANES, rival, step));
    }
    if (thread == place * LANES_PER_CANDIDATE) list.rivals[place] = rival == SHORTLIST ? NO_RIVAL : rival;
}

// A whole block calls this. Return the listed candidates that may yet be kept.
__device__ inline Pending thinned_out(Shortlist& list) {
    const unsigned size = list.size;
    bool stays[LISTED_PER_THREAD];
#pragma unroll
    for (int i = 0; i < LISTED_PER_THREAD; ++i) {
        const unsigned place = i * SELECT_THREADS + threadIdx.x;
        stays[i] = place < size && (list.rivals[place] == NO_RIVAL || list.rivals[list.rivals[place]] != NO_RIVAL);
        if (place < size && !stays[i]) list.keys[place] = NO_KEY;
    }
    unsigned count = 0;
#pragma unroll
    for (int i = 0; i < LISTED_PER_THREAD; ++i) count += __syncthreads_count(stays[i]);
    return all_pending(list.keys, size, count);
}
