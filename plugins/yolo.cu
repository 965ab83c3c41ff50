// YoloDecode: decodes all heads and runs NMS, or with ROWS_ONLY writes DeepStream-Yolo's row for each box.
// harness/tasks/boxes/yolo.py defines the result. The host sets PLANE_LIST, ROWS_ONLY, and PACKED if the
// channels come last, padded to a multiple of 8.
#include "rounding.cuh"
#include "select.cuh"

enum Kind { YOLO, NEW_COORDS, REGION, REGION_SOFTMAX, GAUSSIAN };

// The boxes of one anchor of one head.
struct Plane {
    Kind kind;
    int first_block, input, first_box, anchor, anchors, cells, columns;
    float cell_width, cell_height, anchor_width, anchor_height, scale_xy, to_centre;

    __device__ int box_entries() const { return kind == GAUSSIAN ? 9 : 5; }
    __device__ size_t entry_step() const { return PACKED ? 1 : cells; }
};
#include "planes.cuh"

// What turns a box's class entries into scores. A factor of 0 means that the box is out.
struct Scorer {
    float factor;
    Softmax softmax;

    __device__ float score(float x, Kind kind) const {
        if (kind == REGION_SOFTMAX) return factor * softmax(x);
        return kind == NEW_COORDS || kind == REGION ? factor * x : sigmoid_score(factor, x);
    }
};

// `raw` points to the box's first entry; the others follow at a distance of plane.entry_step().
__device__ inline Scorer decode_box(const Input* raw, int cell, const Plane& plane, float4& corners) {
    auto entry = [&](size_t index) -> float { return raw[index * plane.entry_step()]; };
    const int step = plane.kind == GAUSSIAN ? 2 : 1;
    const float tx = entry(0), ty = entry(step), tw = entry(2 * step), th = entry(3 * step), to = entry(4 * step);
    const bool activated = plane.kind == NEW_COORDS, ungated = plane.kind == REGION;
    Scorer scorer{activated ? to : ungated ? sigmoid(to) : sigmoid_score(1, to)};
    if (!ungated && !(scorer.factor > SCORE_THRESHOLD)) return {};

    auto extent = [&](float shift, float growth, int index, float cell_size, float anchor) {
        const float offset = (activated ? shift : sigmoid(shift)) * plane.scale_xy - (plane.scale_xy - 1.0f) * 0.5f;
        const float half = (activated ? (2 * growth) * (2 * growth) : rounded_exp(growth)) * anchor * 0.5f;
        const float centre = (index + offset) * cell_size + half * plane.to_centre;
        return make_float2(centre - half, centre + half);
    };
    const float2 x = extent(tx, tw, cell % plane.columns, plane.cell_width, plane.anchor_width);
    const float2 y = extent(ty, th, cell / plane.columns, plane.cell_height, plane.anchor_height);
    corners = make_float4(x.x, y.x, x.y, y.y);
    if (!is_finite(corners)) return {};

    if (plane.kind == GAUSSIAN)
        scorer.factor *= 1.0f - (sigmoid(entry(1)) + sigmoid(entry(3)) + sigmoid(entry(5)) + sigmoid(entry(7))) * 0.25f;
    if (plane.kind == REGION_SOFTMAX) scorer.softmax = Softmax::of(CLASSES, [&](int label) { return entry(5 + label); });
    return scorer;
}

// A block takes 32 cells of a plane. Its first warp decodes their boxes; then all warps share the classes of
// those whose objectness passes, so the class entries of the others are never read.
KERNEL(scan, SCAN_THREADS) {
    const Plane plane = plane_of_block();
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int cell = (blockIdx.x - plane.first_block) * WARP + lane;
    const unsigned box = plane.first_box + cell * plane.anchors + plane.anchor;
    const size_t entries = plane.box_entries() + CLASSES;
    const size_t channels = PACKED ? (plane.anchors * entries + 7) / 8 * 8 : plane.anchors * entries;
    const Input* raw = buffers.input(plane.input, channels * plane.cells) + plane.anchor * entries * plane.entry_step() +
                       cell * (PACKED ? channels : 1);
    Workspace& work = buffers.workspace<Workspace>();

    __shared__ Scorer scorers[WARP];
    __shared__ Key bests[WARP];
    float4 corners{};
    if (warp == 0) {
        scorers[lane] = cell < plane.cells ? decode_box(raw, cell, plane, corners) : Scorer{};
        bests[lane] = 0;
        if (scorers[lane].factor != 0) work.boxes[box] = corners;
    }
    __syncthreads();
    const Scorer scorer = scorers[lane];
    if (!ROWS_ONLY && !__any_sync(ALL_LANES, scorer.factor != 0)) return;

    constexpr int IN_FLIGHT = 10, WARPS = SCAN_THREADS / WARP;
    Key best = 0;
    for (int first = warp; first < CLASSES; first += IN_FLIGHT * WARPS) {
        float scores[IN_FLIGHT];
        auto label = [&](int i) { return first + i * WARPS; };
        auto wanted = [&](int i) { return scorer.factor != 0 && label(i) < CLASSES; };
        auto key_at = [&](int i) { return make_key(scores[i], box, label(i)); };
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i)
            scores[i] = wanted(i) ? float(raw[(plane.box_entries() + label(i)) * plane.entry_step()]) : 0;
        unsigned passing = 0;
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            scores[i] = wanted(i) ? scorer.score(scores[i], plane.kind) : 0;
            if (passes(scores[i])) passing |= 1 << i, best = max(best, key_at(i));
        }
        if (MULTI_LABEL) offer<IN_FLIGHT>(work, passing, key_at);
    }
    if (MULTI_LABEL) return;

    if (best) atomicMax(&bests[lane], best);
    __syncthreads();
    if (warp > 0) return;
    best = bests[lane];
    if (!ROWS_ONLY) {
        offer<1>(work, best != 0, [&](int) { return best; });
    } else if (cell < plane.cells) {
        float2* row = buffers.output<float2>(0, 3ull * BOXES) + 3ull * (plane.first_box + plane.anchor * plane.cells + cell);
        row[0] = best ? make_float2(corners.x, corners.y) : float2{};
        row[1] = best ? make_float2(corners.z, corners.w) : float2{};
        row[2] = best ? make_float2(score_of(best), class_of(best)) : float2{};
    }
}

#if !ROWS_ONLY
KERNEL(select_boxes, SELECT_THREADS) { write_detections(buffers, select_detections(buffers)); }
#endif
