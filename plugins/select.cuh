// Exact greedy NMS by one block for each image. harness/detect/nms.py defines the result.
//
// A scan kernel offers every candidate as a key that is unique and orders it, so the order of arrival does
// not matter. Only the best candidates can reach the output, so the list is never sorted whole: the block
// takes the best thousand or so, sorts and walks those, and comes back for more until the output is full.
//
// The including file sets BOXES, CLASSES, MAX_DETECTIONS, SCORE_THRESHOLD, IOU_THRESHOLD, DIOU, DIOU_BETA.
#pragma once

using Key = unsigned long long;

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;
// Also the size of a chunk and the number of histogram bins. One warp serves each candidate of a tile.
constexpr int SELECT_THREADS = WARP * WARP;

struct Workspace {
    unsigned count;
    float4 boxes[BOXES];  // x1, y1, x2, y2; only those of candidates need to be written
    Key keys[1ull * BOXES * CLASSES];
};
static_assert(sizeof(Workspace) <= WORKSPACE_BYTES, "the host must allocate all of it");

// A higher score gives a higher key, and so does a lower index among equal scores.
__device__ inline Key make_key(float score, unsigned index) {
    unsigned bits = __float_as_uint(score + 0.0f);  // The sum turns -0 into 0.
    return Key(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | ~index;
}

__device__ inline float score_of(Key key) {
    unsigned bits = key >> 32;
    return __uint_as_float(bits >> 31 ? bits & 0x7fffffffu : ~bits);
}

__device__ inline unsigned box_of(Key key) { return ~unsigned(key) / CLASSES; }
__device__ inline int class_of(Key key) { return ~unsigned(key) % CLASSES; }

__device__ inline bool is_finite(float4 box) {
    return isfinite(box.x) && isfinite(box.y) && isfinite(box.z) && isfinite(box.w);
}

__device__ inline void offer(Workspace& work, float score, unsigned box, unsigned label) {
    work.keys[atomicAdd(&work.count, 1)] = make_key(score, box * CLASSES + label);
}

__device__ inline bool overlaps(float4 a, float4 b) {
    float width = fminf(a.z, b.z) - fmaxf(a.x, b.x), height = fminf(a.w, b.w) - fmaxf(a.y, b.y);
    if (width <= 0 || height <= 0) return false;
    float common = width * height;
    float iou = common / ((a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - common);
    if (!DIOU || !(iou > IOU_THRESHOLD)) return iou > IOU_THRESHOLD;

    float dx = ((a.x + a.z) - (b.x + b.z)) * 0.5f, dy = ((a.y + a.w) - (b.y + b.w)) * 0.5f;
    float span_x = fmaxf(a.z, b.z) - fminf(a.x, b.x), span_y = fmaxf(a.w, b.w) - fminf(a.y, b.y);
    float ratio = (dx * dx + dy * dy) / (span_x * span_x + span_y * span_y);
    // Most GPUs are slow in double precision, so it settles only the close calls.
    float margin = iou - __powf(ratio, DIOU_BETA) - IOU_THRESHOLD;
    if (fabsf(margin) > 1e-3f) return margin > 0;
    return iou - float(pow(double(ratio), double(DIOU_BETA))) > IOU_THRESHOLD;
}

// The boxes accepted so far, best first.
struct Kept {
    float4* boxes;
    float* scores;
    int* classes;
    int count;

    // Does one of the boxes first, first + step, ... remove this one?
    __device__ bool suppress(float4 box, int label, int first, int step) const {
        for (int i = first; i < count; i += step)
            if (classes[i] == label && overlaps(boxes[i], box)) return true;
        return false;
    }
};

// The candidates not yet walked: the keys in keys[0, stored) that do not exceed the ceiling.
struct Pending {
    Key* keys;
    unsigned stored, count;
    Key ceiling;

    template <class Visit>
    __device__ void for_each(Key low, Key high, Visit visit) const {
        constexpr int IN_FLIGHT = 4;
        for (unsigned first = threadIdx.x; first < stored; first += IN_FLIGHT * SELECT_THREADS) {
            Key loaded[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i)
                loaded[i] = first + i * SELECT_THREADS < stored ? keys[first + i * SELECT_THREADS] : ~0ull;
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i)
                if (low <= loaded[i] && loaded[i] <= high) visit(loaded[i]);
        }
    }
};

__device__ inline unsigned warp_prefix_sum(unsigned value) {
    for (int step = 1; step < WARP; step *= 2) {
        unsigned earlier = __shfl_up_sync(ALL_LANES, value, step);
        if (threadIdx.x % WARP >= step) value += earlier;
    }
    return value;
}

// Return a key with half a chunk to a whole chunk of pending keys at or above it. There must be more than a
// chunk. One histogram usually finds it; a crowded bin, as from equal scores, is split by further ones.
__device__ inline Key find_floor(const Pending& pending) {
    __shared__ unsigned bins[SELECT_THREADS], warp_totals[WARP];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    Key low = make_key(SCORE_THRESHOLD, ~0u), high = pending.ceiling;
    for (unsigned taken = 0;;) {
        const int shift = max(0, 64 - __clzll(high - low) - 10);
        bins[threadIdx.x] = 0;
        __syncthreads();
        pending.for_each(low, high, [&](Key key) { atomicAdd(&bins[(high - key) >> shift], 1); });
        __syncthreads();
        unsigned total = warp_prefix_sum(bins[threadIdx.x]);
        if (lane == WARP - 1) warp_totals[warp] = total;
        __syncthreads();
        total += taken + __shfl_sync(ALL_LANES, warp_prefix_sum(warp_totals[lane]) - warp_totals[lane], warp);
        bins[threadIdx.x] = total;
        const int fitting = __syncthreads_count(total <= SELECT_THREADS);
        if (fitting) taken = bins[fitting - 1];
        high -= Key(fitting) << shift;
        if (taken >= SELECT_THREADS / 2) return high + 1;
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

// Move the best pending keys into `chunk`, sorted, and return how many they are.
__device__ inline int take_chunk(Pending& pending, Key* chunk) {
    __shared__ unsigned size;
    if (threadIdx.x == 0) size = 0;
    __syncthreads();
    const Key floor = pending.count > SELECT_THREADS ? find_floor(pending) : 0;
    pending.for_each(floor, pending.ceiling, [&](Key key) { chunk[atomicAdd(&size, 1)] = key; });
    __syncthreads();
    const int count = size;
    chunk[threadIdx.x] = sort_keys(threadIdx.x < count ? chunk[threadIdx.x] : 0, count, chunk);
    pending.count -= count;
    pending.ceiling = floor - 1;
    return count;
}

// Run greedy NMS over a sorted chunk, in tiles of 32 candidates with a warp each.
__device__ inline void walk_chunk(const Key* chunk, int count, const float4* all_boxes, Kept& kept) {
    __shared__ float4 boxes[SELECT_THREADS];
    __shared__ unsigned rivals[WARP];  // Bit j: candidate j of the tile removes this one, if j survives.
    __shared__ bool clear_of_kept[WARP];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    if (threadIdx.x < count) boxes[threadIdx.x] = all_boxes[box_of(chunk[threadIdx.x])];
    __syncthreads();

    for (int tile = 0; tile < count && kept.count < MAX_DETECTIONS; tile += WARP) {
        const int mine = min(tile + warp, count - 1), label = class_of(chunk[mine]);
        const float4 box = boxes[mine];
        const bool clear = tile + warp < count && !__any_sync(ALL_LANES, kept.suppress(box, label, lane, WARP));
        const bool beaten =
            clear && lane < warp && class_of(chunk[tile + lane]) == label && overlaps(boxes[tile + lane], box);
        const unsigned beaten_by = __ballot_sync(ALL_LANES, beaten);
        if (lane == 0) rivals[warp] = beaten_by, clear_of_kept[warp] = clear;
        __syncthreads();

        // A candidate depends only on earlier ones, so this has one fixed point: the greedy result.
        unsigned alive = 0, before;
        do {
            before = alive;
            alive = __ballot_sync(ALL_LANES, clear_of_kept[lane] && !(rivals[lane] & alive));
        } while (alive != before);

        const int slot = kept.count + __popc(alive & ((1u << warp) - 1));
        if (lane == 0 && (alive >> warp & 1) && slot < MAX_DETECTIONS)
            kept.boxes[slot] = box, kept.scores[slot] = score_of(chunk[mine]), kept.classes[slot] = label;
        kept.count = min(kept.count + __popc(alive), MAX_DETECTIONS);
        __syncthreads();
    }
}

// Delete the pending keys that the kept boxes from `first` on suppress, and those already walked.
__device__ inline void prune(Pending& pending, const float4* all_boxes, const Kept& kept, int first) {
    __shared__ unsigned survivors;
    if (threadIdx.x == 0) survivors = 0;
    for (unsigned base = 0; base < pending.stored; base += SELECT_THREADS) {
        const Key key = base + threadIdx.x < pending.stored ? pending.keys[base + threadIdx.x] : ~0ull;
        const bool stays = key <= pending.ceiling && !kept.suppress(all_boxes[box_of(key)], class_of(key), first, 1);
        __syncthreads();  // The writes land only on keys that have been read.
        if (stays) pending.keys[atomicAdd(&survivors, 1)] = key;
    }
    __syncthreads();
    pending.stored = pending.count = survivors;
}

// Fill one image's rows of the outputs, with zeros after the last detection, and return their number.
__device__ inline int select_detections(Workspace& work, float4* boxes, float* scores, int* classes) {
    constexpr int SHARED_ROWS = 512;
    __shared__ Key chunk[SELECT_THREADS];
    __shared__ float4 shared_boxes[SHARED_ROWS];
    __shared__ int shared_classes[SHARED_ROWS];
    constexpr bool FITS = MAX_DETECTIONS <= SHARED_ROWS;
    Kept kept{FITS ? shared_boxes : boxes, scores, FITS ? shared_classes : classes, 0};
    Pending pending{work.keys, work.count, work.count, make_key(__uint_as_float(0x7f800000u), 0)};

    for (int round = 0, pruned = 0; pending.count && kept.count < MAX_DETECTIONS; ++round) {
        // Needing a third chunk means that most candidates are being suppressed. Deleting those in bulk
        // keeps the time from growing with the square of their number.
        if (round >= 2 && pending.count > 2 * SELECT_THREADS) {
            prune(pending, work.boxes, kept, pruned);
            pruned = kept.count;
        }
        const int count = take_chunk(pending, chunk);
        walk_chunk(chunk, count, work.boxes, kept);
    }

    for (int row = threadIdx.x; row < MAX_DETECTIONS; row += SELECT_THREADS) {
        if (row >= kept.count) boxes[row] = make_float4(0, 0, 0, 0), scores[row] = 0, classes[row] = 0;
        else if (FITS) boxes[row] = kept.boxes[row], classes[row] = kept.classes[row];
    }
    return kept.count;
}
