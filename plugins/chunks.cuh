// Taking candidates best first, a chunk at a time, without ever sorting the whole list.
#pragma once
#include "candidates.cuh"

// Also the size of a chunk and the number of histogram bins.
constexpr int SELECT_THREADS = WARP * WARP;
constexpr Key NO_KEY = ~0ull;

// The candidates not yet taken: the keys in keys[0, stored) that do not exceed the ceiling.
struct Pending {
    Key* keys;
    unsigned stored, count;
    Key ceiling;

    __device__ Key at(unsigned index) const { return index < stored ? keys[index] : NO_KEY; }

    template <class Visit>
    __device__ void for_each(Key low, Key high, Visit visit) const {
        constexpr int IN_FLIGHT = 4;
        for (unsigned first = threadIdx.x; first < stored; first += IN_FLIGHT * SELECT_THREADS) {
            Key loaded[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) loaded[i] = at(first + i * SELECT_THREADS);
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i)
                if (low <= loaded[i] && loaded[i] <= high) visit(loaded[i]);
        }
    }
};

__device__ inline Pending all_pending(Key* keys, unsigned stored, unsigned count) {
    return {keys, stored, count, score_bits(__uint_as_float(0x7f800000u))};
}

// Return a key with from half of `most` to `most` pending keys at or above it. There must be more than that.
// One histogram usually finds it; a crowded bin, as from equal scores, is split by further ones.
__device__ inline Key find_floor(const Pending& pending, unsigned most) {
    __shared__ unsigned bins[SELECT_THREADS];
    Key low = score_bits(SCORE_THRESHOLD), high = pending.ceiling;
    for (unsigned taken = 0;;) {
        const int shift = max(0, 64 - __clzll(high - low) - 10);
        bins[threadIdx.x] = 0;
        __syncthreads();
        pending.for_each(low, high, [&](Key key) { atomicAdd(&bins[(high - key) >> shift], 1); });
        __syncthreads();
        const unsigned total = taken + block_prefix_sum(bins[threadIdx.x]);
        bins[threadIdx.x] = total;
        const int fitting = __syncthreads_count(total <= most);
        if (fitting) taken = bins[fitting - 1];
        high -= Key(fitting) << shift;
        if (taken >= most / 2) return high + 1;
        low = high - min(high - low, (1ull << shift) - 1);
        __syncthreads();
    }
}

// Bitonic sort of the first `count` threads' keys, highest first. The other threads must hold 0.
__device__ inline Key sort_keys(Key key, int count, Key* scratch) {
    const int me = threadIdx.x;
    for (int run = 2; run / 2 < count; run *= 2) {
        for (int step = run / 2; step > 0; step /= 2) {
            Key other;
            if (step < WARP) {
                other = __shfl_xor_sync(ALL_LANES, key, step);
            } else {
                scratch[me] = key;
                __syncthreads();
                other = scratch[me ^ step];
                __syncthreads();
            }
            const bool wants_higher = !(me & run) == !(me & step);
            if ((other > key) == wants_higher) key = other;
        }
    }
    return key;
}

// Move the best pending keys into shared memory, in no order, and return how many they are.
template <int MOST>
__device__ inline int take_best(Pending& pending, Key (&best)[MOST]) {
    __shared__ unsigned size;
    if (threadIdx.x == 0) size = 0;
    __syncthreads();
    const Key floor = pending.count > MOST ? find_floor(pending, MOST) : 0;
    pending.for_each(floor, pending.ceiling, [&](Key key) { best[atomicAdd(&size, 1)] = key; });
    __syncthreads();
    pending.count -= size;
    pending.ceiling = floor - 1;
    return size;
}

// Take the best pending keys. Thread i gets the i-th best, or 0 if they are fewer; `count` says how many.
__device__ inline Key take_chunk(Pending& pending, int& count) {
    __shared__ Key chunk[SELECT_THREADS];
    count = take_best(pending, chunk);
    return sort_keys(threadIdx.x < count ? chunk[threadIdx.x] : 0, count, chunk);
}

// Delete the pending keys that fail a test, and those already taken.
template <class Test>
__device__ inline void prune(Pending& pending, Test stays) {
    __shared__ unsigned survivors;
    if (threadIdx.x == 0) survivors = 0;
    for (unsigned base = 0; base < pending.stored; base += SELECT_THREADS) {
        const Key key = pending.at(base + threadIdx.x);
        const bool survives = key <= pending.ceiling && stays(key);
        __syncthreads();  // The writes land only on keys that have been read.
        if (survives) pending.keys[atomicAdd(&survivors, 1)] = key;
    }
    __syncthreads();
    pending.stored = pending.count = survivors;
}
