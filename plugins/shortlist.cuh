// Thinning out a crowded image's best candidates with the whole GPU, before one block walks them.
//
// A candidate's rival is the best one of its group that is better than it and overlaps it. One that has no rival is
// certain to be kept, so those whose rival it is are certain to be out. Removing them cannot change the result of
// greedy NMS, and on real images they are about three in four. A second round, without them, removes more.
#pragma once
#include "chunks.cuh"
#include "overlap.cuh"

// So few are walked sooner than they are thinned out.
constexpr int FEW_CANDIDATES = 256;
constexpr int LISTED_PER_THREAD = SHORTLIST / SELECT_THREADS;
constexpr short NO_RIVAL = -1;

// The list is ordered by a hash of the group, and then roughly by score: a cell for each pair of those.
constexpr int SCORE_BINS = CLASS_AGNOSTIC || CLASSES == 1 ? SELECT_THREADS : CLASSES <= 16 ? 64 : 32;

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

// A whole warp calls this. The search ends with the first cell that has a rival, since later ones are worse.
__device__ inline int rival_of(const Shortlist& list, int place) {
    constexpr int IN_FLIGHT = 2;
    const Key key = list.keys[place];
    const float4 box = list.boxes[place];
    const Span span = list.spans[place];
    Key best = key;
    int rival = NO_RIVAL;
    for (int first = span.first, end = span.end; first < end; first += IN_FLIGHT * WARP) {
        auto other = [&](int i) { return first + i * WARP + int(threadIdx.x % WARP); };
        unsigned likely = 0;
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i)
            likely |= unsigned(may_overlap(list.boxes[min(other(i), end - 1)], box) & (other(i) < end) & (other(i) != place)) << i;
        if (!__any_sync(ALL_LANES, likely)) continue;
        for (; likely; likely &= likely - 1) {
            const int found = other(__ffs(likely) - 1);
            const Key theirs = list.keys[found];
            if (theirs > best && group_of(theirs) == group_of(key) && overlaps(list.boxes[found], box)) best = theirs, rival = found;
        }
        if (const unsigned finders = __ballot_sync(ALL_LANES, best != key))
            end = min(end, int(list.spans[__shfl_sync(ALL_LANES, rival, __ffs(finders) - 1)].end));
    }
    Key highest = best;
    for (int step = WARP / 2; step > 0; step /= 2) highest = max(highest, __shfl_xor_sync(ALL_LANES, highest, step));
    return __shfl_sync(ALL_LANES, rival, __ffs(__ballot_sync(ALL_LANES, best == highest)) - 1);
}

KERNEL(find_rivals, SCAN_THREADS) {
    Shortlist& list = buffers.workspace<Workspace>().shortlist;
    const int size = list.size, warps = gridDim.x * SCAN_THREADS / WARP;
    for (int place = (blockIdx.x * SCAN_THREADS + threadIdx.x) / WARP; place < size; place += warps) {
        const int rival = rival_of(list, place);
        if (threadIdx.x % WARP == 0) list.rivals[place] = rival;
    }
}

__device__ inline bool is_out(const Shortlist& list, int place) {
    const int rival = list.rivals[place];
    return rival != NO_RIVAL && list.rivals[rival] == NO_RIVAL;
}

// Close up the list without those that are out. One that has no rival is left with nowhere to search.
KERNEL(close_up, SELECT_THREADS) {
    __shared__ short moved[SHORTLIST + 1];
    Shortlist& list = buffers.workspace<Workspace>().shortlist;
    const int size = list.size, first = threadIdx.x * LISTED_PER_THREAD;
    if (!size) return;
    Key keys[LISTED_PER_THREAD];
    float4 boxes[LISTED_PER_THREAD];
    Span spans[LISTED_PER_THREAD];
    unsigned staying = 0;
#pragma unroll
    for (int i = 0; i < LISTED_PER_THREAD; ++i) {
        const int place = min(first + i, size - 1);
        keys[i] = list.keys[place], boxes[i] = list.boxes[place];
        spans[i] = list.rivals[place] == NO_RIVAL ? Span{} : list.spans[place];
        staying |= unsigned(!is_out(list, place) & (first + i < size)) << i;
    }
    const unsigned end = block_prefix_sum(__popc(staying));
#pragma unroll
    for (int i = 0; i < LISTED_PER_THREAD; ++i) moved[first + i] = end - __popc(staying >> i);
    if (threadIdx.x == SELECT_THREADS - 1) list.size = moved[SHORTLIST] = end;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < LISTED_PER_THREAD; ++i) {
        if (!(staying >> i & 1)) continue;
        const int place = moved[first + i];
        list.keys[place] = keys[i], list.boxes[place] = boxes[i];
        list.spans[place] = {moved[spans[i].first], moved[spans[i].end]};
    }
}

// A whole block calls this. Return the listed candidates that may yet be kept.
__device__ inline Pending thinned_out(Shortlist& list) {
    const unsigned size = list.size;
    bool stays[LISTED_PER_THREAD];
#pragma unroll
    for (int i = 0; i < LISTED_PER_THREAD; ++i) {
        const unsigned place = i * SELECT_THREADS + threadIdx.x;
        stays[i] = place < size && !is_out(list, place);
        if (place < size && !stays[i]) list.keys[place] = NO_KEY;
    }
    unsigned count = 0;
#pragma unroll
    for (int i = 0; i < LISTED_PER_THREAD; ++i) count += __syncthreads_count(stays[i]);
    return all_pending(list.keys, size, count);
}
