// TFLite's DetectionPostProcess, at any batch. harness/tasks/boxes/ssd.py defines the result.
//
// The host sets ENCODING_SIZE, the four scales, CLASSES_PER_DETECTION, and MULTI_LABEL for regular NMS.
#include "scores.cuh"
#include "select.cuh"

// Centre and half size along one axis, in double precision and then rounded, as LiteRT has them.
__device__ inline float2 decode_axis(float shift, float shift_scale, float growth, float growth_scale, float centre, float size) {
    const float middle = double(shift) / shift_scale * size + centre;
    const float half = 0.5 * exp(double(growth) / growth_scale) * size;
    return make_float2(middle - half, middle + half);
}

KERNEL(scan, SCAN_THREADS) {
    Workspace& work = buffers.workspace<Workspace>();
    for (size_t box = blockIdx.x * SCAN_THREADS + threadIdx.x; box < BOXES; box += gridDim.x * SCAN_THREADS) {
        const Input* code = buffers.input(0, 1ull * BOXES * ENCODING_SIZE) + box * ENCODING_SIZE;
        const float* anchor = buffers.input<float>(2, 0) + 4 * box;
        const float2 y = decode_axis(code[0], Y_SCALE, code[2], H_SCALE, anchor[0], anchor[2]);
        const float2 x = decode_axis(code[1], X_SCALE, code[3], W_SCALE, anchor[1], anchor[3]);
        work.boxes[box] = make_float4(y.x, x.x, y.y, x.y);
    }
    offer_scores(work, buffers.input(1, SCORES));
}

KERNEL(select_boxes, SELECT_THREADS) {
    const Kept kept = select_detections(buffers);

    constexpr int ROWS = MAX_DETECTIONS * CLASSES_PER_DETECTION;
    auto write = [&](int row, int detection, Key key) {
        buffers.output<float4>(0, ROWS)[row] = key ? kept.boxes[detection] : float4{};
        buffers.output<float>(1, ROWS)[row] = key ? class_of(key) : 0;
        buffers.output<float>(2, ROWS)[row] = key ? score_of(key) : 0;
    };
    if (threadIdx.x == 0) *buffers.output<float>(3, 1) = kept.count;
    if (MULTI_LABEL || CLASSES_PER_DETECTION == 1) {
        for (int row = threadIdx.x; row < ROWS; row += SELECT_THREADS) write(row, row, row < kept.count ? kept.keys[row] : 0);
        return;
    }
    // Fast NMS with several classes: a warp lists those of each detection, best first.
    for (int detection = threadIdx.x / WARP; detection < MAX_DETECTIONS; detection += SELECT_THREADS / WARP) {
        Key key = detection < kept.count ? kept.keys[detection] : 0;
        for (int rank = 0; rank < CLASSES_PER_DETECTION; ++rank) {
            if (rank && key) key = best_class(buffers.input(1, SCORES), box_of(key), key);
            if (threadIdx.x % WARP == 0) write(detection * CLASSES_PER_DETECTION + rank, detection, key);
        }
    }
}
