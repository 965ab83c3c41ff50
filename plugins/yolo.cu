// YOLO decoding, then NMS, for a whole batch. harness/detect/yolo.py defines the result.
//
// The host sets INPUTS, WORKSPACE_BYTES, PLANE_LIST and the constants of select.cuh. blockIdx.y is the image.
#include "select.cuh"

// The boxes of one anchor of one head.
struct Plane {
    int first_block, input, first_box, anchor, anchors, cells, columns;
    float cell_width, cell_height, anchor_width, anchor_height, scale_xy;
    bool new_coords;
};
__constant__ Plane PLANES[] = {PLANE_LIST};

struct Buffers {
    const float* inputs[INPUTS];
    int* counts;
    float4* boxes;
    float* scores;
    int* classes;
    char* workspace;

    __device__ Workspace& work() const {
        return *reinterpret_cast<Workspace*>(workspace + size_t(blockIdx.y) * WORKSPACE_BYTES);
    }
};

constexpr int SCAN_WARPS = 8;

__device__ inline float rounded_exp(float x) { return float(exp(double(x))); }

__device__ inline float activate(float x, const Plane& plane) {
    return plane.new_coords ? x : 1.0f / (1.0f + rounded_exp(-x));
}

// A quick estimate that spares the exact sigmoid for nearly every score that cannot pass.
__device__ inline bool may_pass(float factor, float x, const Plane& plane) {
    return plane.new_coords || __fdividef(factor, 1.0f + __expf(-x)) * 1.001f + 1e-30f >= SCORE_THRESHOLD;
}

__device__ inline float4 decode_box(const float* entries, int cell, const Plane& plane) {
    const float shift = (plane.scale_xy - 1.0f) * 0.5f;
    const float x = (cell % plane.columns + (activate(entries[0], plane) * plane.scale_xy - shift)) * plane.cell_width;
    const float y = (cell / plane.columns + (activate(entries[1], plane) * plane.scale_xy - shift)) * plane.cell_height;
    auto growth = [&](float t) { return plane.new_coords ? (2 * t) * (2 * t) : rounded_exp(t); };
    const float half_width = growth(entries[2]) * plane.anchor_width * 0.5f;
    const float half_height = growth(entries[3]) * plane.anchor_height * 0.5f;
    return make_float4(x - half_width, y - half_height, x + half_width, y + half_height);
}

extern "C" __global__ void reset(const __grid_constant__ Buffers buffers) { buffers.work().count = 0; }

// A block takes 32 cells of a plane. Its first warp decodes their boxes; then all warps share the classes of
// those whose objectness passes, so the class scores of the others are never read.
extern "C" __global__ void __launch_bounds__(SCAN_WARPS* WARP) scan(const __grid_constant__ Buffers buffers) {
    int index = sizeof(PLANES) / sizeof(Plane) - 1;
    while (PLANES[index].first_block > blockIdx.x) --index;
    const Plane plane = PLANES[index];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int cell = (blockIdx.x - plane.first_block) * WARP + lane;
    const unsigned box = plane.first_box + cell * plane.anchors + plane.anchor;
    const float* raw = buffers.inputs[plane.input] +
                       (size_t(blockIdx.y) * plane.anchors + plane.anchor) * (5 + CLASSES) * plane.cells + cell;
    Workspace& work = buffers.work();

    __shared__ float passing[WARP];  // The objectness, or 0 for a box that is out.
    if (warp == 0) {
        passing[lane] = 0;
        if (cell < plane.cells) {
            float entries[5];
#pragma unroll
            for (int i = 0; i < 5; ++i) entries[i] = raw[i * plane.cells];
            const float objectness = may_pass(1, entries[4], plane) ? activate(entries[4], plane) : 0;
            if (objectness > SCORE_THRESHOLD) {
                const float4 corners = work.boxes[box] = decode_box(entries, cell, plane);
                if (is_finite(corners)) passing[lane] = objectness;
            }
        }
    }
    __syncthreads();
    const float objectness = passing[lane];
    if (objectness == 0) return;

    constexpr int IN_FLIGHT = 10;
    for (int first = warp; first < CLASSES; first += IN_FLIGHT * SCAN_WARPS) {
        float loaded[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i)
            loaded[i] = raw[size_t(5 + min(first + i * SCAN_WARPS, CLASSES - 1)) * plane.cells];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            const int label = first + i * SCAN_WARPS;
            if (label >= CLASSES || !may_pass(objectness, loaded[i], plane)) continue;
            const float score = objectness * activate(loaded[i], plane);
            if (score > SCORE_THRESHOLD && isfinite(score)) offer(work, score, box, label);
        }
    }
}

extern "C" __global__ void __launch_bounds__(SELECT_THREADS) select_boxes(const __grid_constant__ Buffers buffers) {
    const size_t row = size_t(blockIdx.y) * MAX_DETECTIONS;
    const int count = select_detections(buffers.work(), buffers.boxes + row, buffers.scores + row, buffers.classes + row);
    if (threadIdx.x == 0) buffers.counts[blockIdx.y] = count;
}
