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

struct Areas {
    float common, either;
};

__device__ inline Areas areas_of(float4 a, float4 b) {
    const float common = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0) * fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0);
    return {common, (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - common};
}

// This rules out nearly all pairs, with no division and no branch.
__device__ inline bool may_overlap(float4 a, float4 b) {
    const Areas areas = areas_of(a, b);
    return (IOU_THRESHOLD < 1) & (areas.common > 0) & !(areas.common < areas.either * (IOU_THRESHOLD * 0.999f));
}

__device__ inline bool overlaps(float4 a, float4 b) {
    if (!may_overlap(a, b)) return false;
    const Areas areas = areas_of(a, b);
    const float iou = areas.common / areas.either;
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
