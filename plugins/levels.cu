// LevelDecode: decoding and NMS from the last convolutions of an export. harness/tasks/boxes/levels.py defines the result.
//
// The host sets CODING, BINS, BIN_LIST, CELL_CENTRE, OBJECTNESS, LEAST_LOGIT (no lower one can pass), PACKED for FP16
// with the channels last and padded to eights, and SKEW, the place of the first class among its eight.
#include "rounding.cuh"
#include "select.cuh"

enum Coding { ANCHORS, DISTANCES, GRID };

constexpr int BLOCK_BOXES = 128;
constexpr int PACKET = 8;

// The channels from `first` on, of an input that has so many.
struct Source {
    int input, first, channels;
};

// The boxes of one level, or of one anchor of it.
struct Plane {
    int first_block, first_box, cells, columns;
    float stride, anchor_width, anchor_height;
    Source geometry, scores, objectness;
};
#include "planes.cuh"

struct Channels {
    const Input* start;
    size_t cell_step, channel_step;

    __device__ Channels(const Buffers& buffers, Source source, size_t cells) {
        const size_t stored = PACKED ? (source.channels + PACKET - 1) / PACKET * PACKET : source.channels;
        cell_step = PACKED ? stored : 1, channel_step = PACKED ? 1 : cells;
        start = buffers.input(source.input, stored * cells) + source.first * channel_step;
    }

    __device__ float operator()(int cell, int channel = 0) const { return start[cell * cell_step + channel * channel_step]; }
};

// Flag the block's cells that have a class which may pass. This reads all the classes, and little else does.
__device__ inline void flag_by_classes(const Channels& scores, int first_cell, int cells, bool* flags) {
    if constexpr (PACKED) {
        constexpr int PACKETS = (SKEW + CLASSES + PACKET - 1) / PACKET, IN_FLIGHT = 5;
        struct alignas(16) Packet {
            Input values[PACKET];
        } packets[IN_FLIGHT];
        for (int first = threadIdx.x; first < cells * PACKETS; first += IN_FLIGHT * SCAN_THREADS) {
            auto index = [&](int i) { return min(first + i * SCAN_THREADS, cells * PACKETS - 1); };
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) {
                const Input* row = scores.start - SKEW + (first_cell + index(i) / PACKETS) * scores.cell_step;
                packets[i] = reinterpret_cast<const Packet*>(row)[index(i) % PACKETS];
            }
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) {
                bool found = false;
#pragma unroll
                for (int j = 0; j < PACKET; ++j) {
                    const bool is_class = (!SKEW && CLASSES % PACKET == 0) || unsigned(index(i) % PACKETS * PACKET + j - SKEW) < CLASSES;
                    found |= is_class && packets[i].values[j] > LEAST_LOGIT;
                }
                if (found) flags[index(i) / PACKETS] = true;
            }
        }
    } else if (const int slot = threadIdx.x % BLOCK_BOXES; slot < cells) {
        bool found = false;
#pragma unroll 10
        for (int label = threadIdx.x / BLOCK_BOXES; label < CLASSES; label += SCAN_THREADS / BLOCK_BOXES)
            found |= scores(first_cell + slot, label) > LEAST_LOGIT;
        if (found) flags[slot] = true;
    }
}

// One of a box's four values, through its activation.
__device__ inline float box_term(const Channels& geometry, int cell, int side) {
    float logits[BINS];
#pragma unroll
    for (int i = 0; i < BINS; ++i) logits[i] = geometry(cell, side * BINS + i);
    if (CODING == ANCHORS) return series_sigmoid(logits[0]) * 2;
    if (BINS == 1) return CODING == GRID && side >= 2 ? series_exp(logits[0]) : logits[0];
    constexpr float BIN_VALUES[] = {BIN_LIST};
    float peak = logits[0], total = 0, weighted = 0;
#pragma unroll
    for (int i = 1; i < BINS; ++i) peak = fmaxf(peak, logits[i]);
#pragma unroll
    for (int i = 0; i < BINS; ++i) {
        const float power = series_exp(logits[i] - peak);
        total += power, weighted += power * BIN_VALUES[i];
    }
    return weighted / total;
}

__device__ inline float2 extent(float first, float second, int position, float stride, float anchor) {
    const float point = position + CELL_CENTRE;
    if (CODING == DISTANCES) return make_float2((point - first) * stride, (point + second) * stride);
    const float centre = (point + first) * stride, half = (CODING == ANCHORS ? second * second * anchor : second * stride) * 0.5f;
    return make_float2(centre - half, centre + half);
}

// A block lists those of its boxes whose logits may pass. Then eight threads decode each of these.
KERNEL(scan, SCAN_THREADS) {
    constexpr int SHARES = 8, IN_FLIGHT = 10;
    __shared__ bool flags[BLOCK_BOXES];
    __shared__ int listed[BLOCK_BOXES], size;
    const Plane plane = plane_of_block();
    const int first_cell = (blockIdx.x - plane.first_block) * BLOCK_BOXES, cells = min(BLOCK_BOXES, plane.cells - first_cell);
    const Channels geometry(buffers, plane.geometry, plane.cells), scores(buffers, plane.scores, plane.cells);
    const Channels objectness(buffers, plane.objectness, plane.cells);
    Workspace& work = buffers.workspace<Workspace>();

    if (threadIdx.x < BLOCK_BOXES) flags[threadIdx.x] = OBJECTNESS && threadIdx.x < cells && objectness(first_cell + threadIdx.x) > LEAST_LOGIT;
    if (threadIdx.x == 0) size = 0;
    __syncthreads();
    if (!OBJECTNESS) {
        flag_by_classes(scores, first_cell, cells, flags);
        __syncthreads();
    }
    if (threadIdx.x < BLOCK_BOXES && flags[threadIdx.x]) listed[atomicAdd(&size, 1)] = first_cell + threadIdx.x;
    __syncthreads();

    const int share = threadIdx.x % SHARES, lane = threadIdx.x % WARP;
    for (int turn = threadIdx.x / WARP * (WARP / SHARES); turn < size; turn += SCAN_THREADS / SHARES) {
        const int cell = listed[min(turn + lane / SHARES, size - 1)];
        const unsigned box = plane.first_box + cell;
        const float factor = OBJECTNESS ? series_sigmoid(objectness(cell)) : 1, term = box_term(geometry, cell, share % 4);
        auto side = [&](int index) { return __shfl_sync(ALL_LANES, term, lane - share + index); };
        const float2 x = extent(side(0), side(2), cell % plane.columns, plane.stride, plane.anchor_width);
        const float2 y = extent(side(1), side(3), cell / plane.columns, plane.stride, plane.anchor_height);
        const float4 corners = make_float4(x.x, y.x, x.y, y.y);
        const bool live = turn + lane / SHARES < size && is_finite(corners);
        if (live && share == 0) work.boxes[box] = corners;

        Key best = 0;
        for (int first = share; first - share < CLASSES; first += IN_FLIGHT * SHARES) {
            float values[IN_FLIGHT];
            auto label = [&](int i) { return first + i * SHARES; };
            auto key_at = [&](int i) { return make_key(values[i], box, label(i)); };
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) values[i] = scores(cell, min(label(i), CLASSES - 1));
            unsigned passing = 0;
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) {
                if (!live || label(i) >= CLASSES || !(values[i] > LEAST_LOGIT)) continue;
                values[i] = factor * series_sigmoid(values[i]);
                if (passes(values[i])) passing |= 1 << i, best = max(best, key_at(i));
            }
            if (MULTI_LABEL) offer<IN_FLIGHT>(work, passing, key_at);
        }
        if (MULTI_LABEL) continue;
        for (int step = SHARES / 2; step > 0; step /= 2) best = max(best, __shfl_xor_sync(ALL_LANES, best, step));
        offer<1>(work, best && share == 0, [&](int) { return best; });
    }
}

KERNEL(select_boxes, SELECT_THREADS) { write_detections(buffers, select_detections(buffers)); }
