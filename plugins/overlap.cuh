// Which boxes suppress which. The host sets IOU_THRESHOLD, DIOU, DIOU_BETA and CLASS_AGNOSTIC.
#pragma once
#include "candidates.cuh"

__device__ inline float4 box_at(const Buffers& buffers, size_t box) {
#ifdef CORNERS_ARE_INPUT
    const Input* corners = buffers.input(0, 4ull * BOXES) + 4 * box;
    return make_float4(corners[0], corners[1], corners[2], corners[3]);
#else
    return buffers.workspace<Workspace>().boxes[box];
#endif
}

__device__ inline bool overlaps(float4 a, float4 b) {
    float width = fminf(a.z, b.z) - fmaxf(a.x, b.x), height = fminf(a.w, b.w) - fmaxf(a.y, b.y);
    float common = width * height, either = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - common;
    // Nearly all pairs end here, before the slow division.
    if (IOU_THRESHOLD >= 1 || width <= 0 || height <= 0 || common < either * (IOU_THRESHOLD * 0.999f)) return false;
    float iou = common / either;
    if (!DIOU || !(iou > IOU_THRESHOLD)) return iou > IOU_THRESHOLD;

    float dx = ((a.x + a.z) - (b.x + b.z)) * 0.5f, dy = ((a.y + a.w) - (b.y + b.w)) * 0.5f;
    float span_x = fmaxf(a.z, b.z) - fminf(a.x, b.x), span_y = fmaxf(a.w, b.w) - fminf(a.y, b.y);
    float ratio = (dx * dx + dy * dy) / (span_x * span_x + span_y * span_y);
    // Most GPUs are slow in double precision, so it settles only the close calls.
    float margin = iou - __powf(ratio, DIOU_BETA) - IOU_THRESHOLD;
    if (fabsf(margin) > 1e-3f) return margin > 0;
    return iou - float(pow(double(ratio), double(DIOU_BETA))) > IOU_THRESHOLD;
}

// Boxes compete within a group: their class, or one group for all.
__device__ inline int group_of(Key key) { return CLASS_AGNOSTIC ? 0 : class_of(key); }
