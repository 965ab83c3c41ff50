// Finding the candidates in a table of final scores, which has a row for each box.
//
// The host sets COLUMNS. Those before the last CLASSES, such as a background score, are ignored.
#pragma once
#include "candidates.cuh"

constexpr unsigned SCORES = 1u * BOXES * COLUMNS;
constexpr int BACKGROUND = COLUMNS - CLASSES;
constexpr int SCORES_PER_THREAD = 16;
constexpr int ROWS_PER_WARP = 4;

// Every score that passes. The table is read once, 16 bytes a load if each image's starts on such a boundary.
__device__ inline void offer_every_class(Workspace& work, const Input* table) {
    constexpr int WIDTH = SCORES * sizeof(Input) % 16 ? 1 : 16 / sizeof(Input);
    struct alignas(WIDTH * sizeof(Input)) Packet {
        Input values[WIDTH];
    } packets[SCORES_PER_THREAD / WIDTH];
    const unsigned first = blockIdx.x * SCAN_THREADS * SCORES_PER_THREAD + threadIdx.x * WIDTH;
    auto index = [&](int i) { return first + i / WIDTH * SCAN_THREADS * WIDTH + i % WIDTH; };
    auto score = [&](int i) -> float { return packets[i / WIDTH].values[i % WIDTH]; };
#pragma unroll
    for (int i = 0; i < SCORES_PER_THREAD; i += WIDTH)
        packets[i / WIDTH] = *reinterpret_cast<const Packet*>(table + min(index(i), SCORES - WIDTH));

    unsigned passing = 0;
#pragma unroll
    for (int i = 0; i < SCORES_PER_THREAD; ++i)
        passing |= unsigned(passes(score(i)) && index(i) < SCORES && int(index(i) % COLUMNS) >= BACKGROUND) << i;
    offer<SCORES_PER_THREAD>(work, passing, [&](int i) {
        return make_key(score(i), index(i) / COLUMNS, index(i) % COLUMNS - BACKGROUND);
    });
}

// A whole warp calls this. Return the highest key under `ceiling` among a box's finite scores, or 0.
__device__ inline Key best_class(const Input* table, unsigned box, Key ceiling = ~0ull) {
    Key best = 0;
    for (int label = threadIdx.x % WARP; label < CLASSES; label += WARP) {
        const float score = table[box * COLUMNS + BACKGROUND + label];
        const Key key = make_key(score, box, label);
        if (isfinite(score) && key < ceiling) best = max(best, key);
    }
    for (int step = WARP / 2; step > 0; step /= 2) best = max(best, __shfl_xor_sync(ALL_LANES, best, step));
    return best;
}

__device__ inline void offer_best_classes(Workspace& work, const Input* table) {
    const unsigned first = (blockIdx.x * SCAN_THREADS + threadIdx.x) / WARP * ROWS_PER_WARP;
    Key mine = 0;
#pragma unroll
    for (unsigned i = 0; i < ROWS_PER_WARP; ++i) {
        const Key best = best_class(table, min(first + i, BOXES - 1u));
        if (threadIdx.x % WARP == i && first + i < BOXES) mine = best;
    }
    offer<1>(work, mine && passes(score_of(mine)), [&](int) { return mine; });
}

__device__ inline void offer_scores(Workspace& work, const Input* table) {
    if (MULTI_LABEL) offer_every_class(work, table);
    else offer_best_classes(work, table);
}
