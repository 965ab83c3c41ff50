// The list of an image's candidates, which a scan kernel fills and select.cuh consumes.
//
// A candidate is a key that is unique and orders it, so the order of arrival does not matter.
// The host sets BOXES, CLASSES, MAX_DETECTIONS, SCORE_THRESHOLD, MULTI_LABEL and CLASS_MAJOR.
#pragma once
#include "sums.cuh"

using Key = unsigned long long;

constexpr int SCAN_THREADS = 256;

constexpr int SHORTLIST = 4096;

struct alignas(4) Span {
    short first, end;
};

// The best candidates, which shortlist.cuh thins out.
struct Shortlist {
    unsigned size, left;  // How many are listed, and how many others there are.
    Key ceiling;          // The others do not exceed this.
    Key keys[SHORTLIST];
    float4 boxes[SHORTLIST];
    Span spans[SHORTLIST];  // Where in the list a candidate's rivals can be.
    short rivals[SHORTLIST];
};

struct Workspace {
    unsigned count;
    Shortlist shortlist;
    float4 boxes[BOXES];  // Corners, for plugins that decode them.
    float4 kept_boxes[MAX_DETECTIONS];
    Key kept_keys[MAX_DETECTIONS];
    Key keys[1ull * BOXES * (MULTI_LABEL ? CLASSES : 1)];  // Room for every score to pass.
};

// The upper half of a key: it rises with the score.
__device__ inline Key score_bits(float score) {
    const unsigned bits = __float_as_uint(score + 0.0f);  // The sum turns -0 into 0.
    return Key(bits >> 31 ? ~bits : bits | 0x80000000u) << 32;
}

// Among equal scores the lower box wins, and then the lower class; CLASS_MAJOR reverses the two.
__device__ inline Key make_key(float score, unsigned box, unsigned label) {
    return score_bits(score) | ~(CLASS_MAJOR ? label * BOXES + box : box * CLASSES + label);
}

__device__ inline float score_of(Key key) {
    const unsigned bits = key >> 32;
    return __uint_as_float(bits >> 31 ? bits & 0x7fffffffu : ~bits);
}

__device__ inline unsigned box_of(Key key) { return CLASS_MAJOR ? ~unsigned(key) % BOXES : ~unsigned(key) / CLASSES; }
__device__ inline int class_of(Key key) { return CLASS_MAJOR ? ~unsigned(key) / BOXES : ~unsigned(key) % CLASSES; }

__device__ inline bool passes(float score) { return score > SCORE_THRESHOLD && isfinite(score); }

__device__ inline bool is_finite(float4 box) {
    return isfinite(box.x) && isfinite(box.y) && isfinite(box.z) && isfinite(box.w);
}

// A whole warp calls this. Each thread adds key_at(i) for the bits i of `passing`, with one atomic in all.
template <int COUNT, class KeyAt>
__device__ inline void offer(Workspace& work, unsigned passing, KeyAt key_at) {
    if (!__any_sync(ALL_LANES, passing)) return;
    const unsigned end = warp_prefix_sum(__popc(passing));
    unsigned slot = threadIdx.x % WARP == WARP - 1 ? atomicAdd(&work.count, end) : 0;
    slot = __shfl_sync(ALL_LANES, slot, WARP - 1) + end - __popc(passing);
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
        if (passing >> i & 1) work.keys[slot++] = key_at(i);
}

// The workspace may be shared with other layers, so nothing in it lasts from one run to the next.
KERNEL(reset, 1) { buffers.workspace<Workspace>().count = 0; }
