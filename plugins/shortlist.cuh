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
constexpr short NO_RIVAL = -1, OUT = -2;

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

// Return a candidate's rival, NO_RIVAL or OUT, going by the rivals that a round has found.
__device__ inline int standing(const short* rivals, int place) {
    const int rival = rivals[place];
    return rival >= 0 && rivals[rival] == NO_RIVAL ? OUT : rival;
}

// A whole warp calls this. The search ends with the first cell that has a rival, since later ones are worse.
template <int ROUND>
__device__ inline int rival_of(const Shortlist& list, int place) {
    constexpr int IN_FLIGHT = 4;
    const Key key = list.keys[place];
    const float4 box = list.boxes[place];
    const Span span = list.spans[place];
    Key best = key;
    int rival = NO_RIVAL;
    for (int first = span.first, end = span.end; first < end; first += IN_FLIGHT * WARP) {
        auto other = [&](int i) { return min(first + i * WARP + int(threadIdx.x % WARP), end - 1); };
        unsigned likely = 0;
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) likely |= unsigned(may_overlap(list.boxes[other(i)], box)) << i;
        for (; likely; likely &= likely - 1) {
            const int found = other(__ffs(likely) - 1);
            const Key theirs = list.keys[found];
            if (theirs > best && group_of(theirs) == group_of(key) && overlaps(list.boxes[found], box) &&
                (ROUND == 0 || standing(list.rivals[0], found) != OUT))
                best = theirs, rival = found;
        }
        if (const unsigned finders = __ballot_sync(ALL_LANES, rival != NO_RIVAL))
            end = min(end, int(list.spans[__shfl_sync(ALL_LANES, rival, __ffs(finders) - 1)].end));
    }
    Key highest = best;
    for (int step = WARP / 2; step > 0; step /= 2) highest = max(highest, __shfl_xor_sync(ALL_LANES, highest, step));
    return __shfl_sync(ALL_LANES, rival, __ffs(__ballot_sync(ALL_LANES, best == highest)) - 1);
}

template <int ROUND>
__device__ inline void find_all_rivals(Shortlist& list) {
    const int size = list.size, warps = gridDim.x * SCAN_THREADS / WARP;
    for (int place = (blockIdx.x * SCAN_THREADS + threadIdx.x) / WARP; place < size; place += warps) {
        int rival = ROUND ? standing(list.rivals[0], place) : 0;
        if (rival >= 0) rival = rival_of<ROUND>(list, place);
        if (threadIdx.x % WARP == 0) list.rivals[ROUND][place] = rival;
    }
}

KERNEL(find_rivals, SCAN_THREADS) { find_all_rivals<0>(buffers.workspace<Workspace>().shortlist); }
KERNEL(find_rivals_again, SCAN_THREADS) { find_all_rivals<1>(buffers.workspace<Workspace>().shortlist); }

// A whole block calls this. Return the listed candidates that may yet be kept.
__device__ inline Pending thinned_out(Shortlist& list) {
    const unsigned size = list.size;
    bool stays[LISTED_PER_THREAD];
#pragma unroll
    for (int i = 0; i < LISTED_PER_THREAD; ++i) {
        const unsigned place = i * SELECT_THREADS + threadIdx.x;
        stays[i] = place < size && standing(list.rivals[1], place) != OUT;
        if (place < size && !stays[i]) list.keys[place] = NO_KEY;
    }
    unsigned count = 0;
#pragma unroll
    for (int i = 0; i < LISTED_PER_THREAD; ++i) count += __syncthreads_count(stays[i]);
    return all_pending(list.keys, size, count);
}
