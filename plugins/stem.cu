// Stem: a network's first convolution, its activation and a 2x2 max pool, from the FP32 input to the tensor that
// TensorRT's next layer reads. harness/tasks/stem.py defines the result.
//
// The host sets the input's CHANNELS (up to 4), HEIGHT and WIDTH; FILTERS, WINDOW, STRIDE, PAD_TOP and PAD_LEFT;
// ACTIVATION and SLOPE; POOL (1 for none); OUT_HEIGHT and OUT_WIDTH; WEIGHT_LIST and BIAS_LIST; and INT8_SCALE.
// If that is 0, the output is FP16 in TensorRT's format HWC8, and otherwise INT8 in CHW32.
#include "buffers.cuh"

enum Activation { NONE, RELU, LEAKY, SWISH, MISH, HARD_SWISH };

constexpr int STEM_THREADS = 256;
constexpr bool INT8 = INT8_SCALE != 0;
// A block's part of the convolution's output, and the input under that.
constexpr int TILE_WIDTH = 32, TILE_HEIGHT = 32 / STRIDE;
constexpr int PATCH_WIDTH = (TILE_WIDTH - 1) * STRIDE + WINDOW, PATCH_HEIGHT = (TILE_HEIGHT - 1) * STRIDE + WINDOW;
constexpr int TILES_ACROSS = (OUT_WIDTH * POOL + TILE_WIDTH - 1) / TILE_WIDTH;
// One step on the tensor cores takes 16 pixels, 4 taps of 4 channels, and a group of 16 filters.
constexpr int TAPS = WINDOW * WINDOW, STEPS = (TAPS + 3) / 4, GROUP = 16, GROUPS = (FILTERS + GROUP - 1) / GROUP;
constexpr int STORED = INT8 ? (FILTERS + 31) / 32 * 32 : (FILTERS + 7) / 8 * 8;

// The filters are so ordered that lane 4g + q ends with filters 4q to 4q + 3, and can store them at once.
__device__ const uint4 WEIGHTS[GROUPS * STEPS * WARP] = {WEIGHT_LIST};
__device__ const float4 BIASES[GROUPS * 4] = {BIAS_LIST};

__device__ inline float activated(float x) {
    if (ACTIVATION == RELU) return fmaxf(x, 0);
    if (ACTIVATION == LEAKY) return x > 0 ? x : x * SLOPE;
    if (ACTIVATION == SWISH) return __fdividef(x, 1 + __expf(-x));
    if (ACTIVATION == HARD_SWISH) return x * fminf(fmaxf(x * (1.0f / 6) + 0.5f, 0), 1);
    if (ACTIVATION == NONE) return x;
    const float power = __expf(fminf(x, 20)), square = power * (power + 2);  // tanh(softplus(x)) without its logarithm.
    return x * __fdividef(square, square + 2);
}

__device__ inline void store(const Buffers& buffers, int y, int x, int filter, const float (&values)[4]) {
    constexpr size_t PIXELS = size_t(OUT_HEIGHT) * OUT_WIDTH;
    if (y >= OUT_HEIGHT || x >= OUT_WIDTH || filter >= STORED) return;
    const size_t pixel = y * OUT_WIDTH + x;
    if constexpr (INT8) {
        unsigned bytes = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) bytes |= unsigned(max(-128, min(__float2int_rn(values[i] * (1 / INT8_SCALE)), 127)) & 255) << 8 * i;
        buffers.output<unsigned>(0, PIXELS * STORED / 4)[(filter / 32 * PIXELS + pixel) * 8 + filter % 32 / 4] = bytes;
    } else {
        const uint2 halves = make_uint2(half_pair(values[0], values[1]), half_pair(values[2], values[3]));
        buffers.output<uint2>(0, PIXELS * STORED / 4)[(pixel * STORED + filter) / 4] = halves;
    }
}

// Copy the input under a tile into shared memory, as four FP16 channels for each pixel.
__device__ inline void load_patch(const float* image, int top, int left, uint2* patch) {
    constexpr int PIXELS = PATCH_WIDTH * PATCH_HEIGHT, TURNS = (PIXELS + STEM_THREADS - 1) / STEM_THREADS;
    float values[TURNS][4] = {};
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
        const unsigned pixel = turn * STEM_THREADS + threadIdx.x, y = top + pixel / PATCH_WIDTH, x = left + pixel % PATCH_WIDTH;
#pragma unroll
        for (int channel = 0; channel < CHANNELS; ++channel)
            if (pixel < PIXELS && y < HEIGHT && x < WIDTH) values[turn][channel] = (image + y * WIDTH + x)[channel * HEIGHT * WIDTH];
    }
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
        const float* value = values[turn];
        if (const int pixel = turn * STEM_THREADS + threadIdx.x; pixel < PIXELS)
            patch[pixel] = make_uint2(half_pair(value[0], value[1]), half_pair(value[2], value[3]));
    }
}

// A warp takes 16 pixels of a row at a time. Lane 4g + q has pixels 2g and 2g + 1, so it can pool by itself.
KERNEL(stem, STEM_THREADS) {
    __shared__ uint2 patch[PATCH_WIDTH * PATCH_HEIGHT];
    const int top = blockIdx.x / TILES_ACROSS * TILE_HEIGHT, left = blockIdx.x % TILES_ACROSS * TILE_WIDTH;
    load_patch(buffers.input(0, size_t(CHANNELS) * HEIGHT * WIDTH), top * STRIDE - PAD_TOP, left * STRIDE - PAD_LEFT, patch);
    __syncthreads();

    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, quarter = lane % 4, x = warp % 2 * 16 + lane / 4 * 2;
    int offsets[STEPS];
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
        const int tap = min(4 * step + quarter, TAPS - 1);  // Beyond the last, the weights are zero.
        offsets[step] = tap / WINDOW * PATCH_WIDTH + tap % WINDOW + x * STRIDE;
    }
#pragma unroll 1
    for (int group = 0; group * GROUP < STORED; ++group) {
        const bool padding = group >= GROUPS;
        const float4 bias = BIASES[min(group, GROUPS - 1) * 4 + quarter];
        uint4 weights[STEPS];
#pragma unroll
        for (int step = 0; step < STEPS; ++step) weights[step] = WEIGHTS[(min(group, GROUPS - 1) * STEPS + step) * WARP + lane];

#pragma unroll 2
        for (int y = warp / 2 * POOL; y < TILE_HEIGHT; y += STEM_THREADS / WARP / 2 * POOL) {
            float values[2][4] = {};
#pragma unroll
            for (int row = 0; row < POOL && !padding; ++row) {
                float sums[2][4] = {{bias.x, bias.y, bias.x, bias.y}, {bias.z, bias.w, bias.z, bias.w}};
#pragma unroll
                for (int step = 0; step < STEPS; ++step) {
                    const uint2* taps = patch + (y + row) * STRIDE * PATCH_WIDTH + offsets[step];
                    multiply_add(sums[0], taps[0], taps[STRIDE], make_uint2(weights[step].x, weights[step].y));
                    multiply_add(sums[1], taps[0], taps[STRIDE], make_uint2(weights[step].z, weights[step].w));
                }
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const float even = activated(sums[i / 2][i % 2]), odd = activated(sums[i / 2][2 + i % 2]);
                    values[0][i] = POOL == 1 ? even : row ? fmaxf(values[0][i], fmaxf(even, odd)) : fmaxf(even, odd);
                    values[1][i] = odd;
                }
            }
#pragma unroll
            for (int i = 0; i < 2 / POOL; ++i) store(buffers, (top + y) / POOL, (left + x) / POOL + i, group * GROUP + 4 * quarter, values[i]);
        }
    }
}
