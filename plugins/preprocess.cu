// Resize, letterbox and normalise a batch of RGB images of any sizes, in one pass.
// harness/tasks/preprocess.py defines the result.
//
// The host sets WIDTH, HEIGHT, CHANNELS, FILL, INTERPOLATION, BGR, OFFSETS, DIVISORS, TYPE and CHANNELS_LAST.
// blockIdx.y is the image.
#include "ptx.cuh"

enum Interpolation { DARKNET, OPENCV, OPENCV_EXACT, PILLOW };
enum Type { FLOAT32, FLOAT16, UINT8 };

struct Source {
    const unsigned char* pixels;  // Rows of RGB triples, with no padding.
    int width, height;
    int left, top, placed_width, placed_height;
};

struct Buffers {
    const Source* sources;
    void* tensor;
};

struct Taps {
    int before, after;
    float weight;

    __device__ Taps(int index, int source, int target) {
        const float position = INTERPOLATION == OPENCV
                                   ? fmaxf((index + 0.5f) * (float(source) / float(target)) - 0.5f, 0)
                                   : index * (float(source - 1) / float(max(target - 1, 1)));
        before = min(int(position), source - 1);
        after = min(before + 1, source - 1);
        weight = position - before;
    }

    __device__ float blend(float first, float second) const { return first * (1 - weight) + second * weight; }
};

__device__ inline void sample_bilinear(const Source& source, int x, int y, float* rgb) {
    const Taps across(x, source.width, source.placed_width), down(y, source.height, source.placed_height);
    auto row_value = [&](int row, int c) {
        const unsigned char* start = source.pixels + size_t(row) * source.width * 3 + c;
        return across.blend(start[across.before * 3], start[across.after * 3]);
    };
    for (int c = 0; c < 3; ++c) {
        rgb[c] = down.blend(row_value(down.before, c), row_value(down.after, c));
        if (INTERPOLATION == OPENCV) rgb[c] = rintf(rgb[c]);
    }
}

// OpenCV's weights have 11 bits, and it drops low bits of each product of its second pass.
struct FixedTaps {
    int before, after, first, second;

    __device__ FixedTaps(int index, int source, int target) {
        const float position = float((2ll * index + 1) * source - target) / float(2 * target), weight = position - floorf(position);
        before = min(max(int(floorf(position)), 0), source - 1), after = min(int(floorf(position)) + 1, source - 1);
        first = __float2int_rn((1 - weight) * 2048), second = __float2int_rn(weight * 2048);
    }
};

__device__ inline void sample_fixed_point(const Source& source, int x, int y, float* rgb) {
    const FixedTaps across(x, source.width, source.placed_width), down(y, source.height, source.placed_height);
    auto row_value = [&](int row, int c) {
        const unsigned char* start = source.pixels + size_t(row) * source.width * 3 + c;
        return (start[across.before * 3] * across.first + start[across.after * 3] * across.second) >> 4;
    };
    for (int c = 0; c < 3; ++c)
        rgb[c] = ((row_value(down.before, c) * down.first >> 16) + (row_value(down.after, c) * down.second >> 16) + 2) >> 2;
}

// The source pixels under a triangle that widens as the image shrinks. To equal Pillow, the weights are worked
// out in double and then held in fixed point.
struct Window {
    static constexpr int BITS = 22, HALF = 1 << (BITS - 1);
    int first, count;
    double centre, slope, total = 0;

    __device__ Window(int index, int source, int target) {
        const double step = double(source) / target, reach = fmax(step, 1.0);
        centre = (index + 0.5) * step, slope = 1 / reach;
        first = max(int(centre - reach + 0.5), 0);
        count = min(int(centre + reach + 0.5), source) - first;
        for (int i = 0; i < count; ++i) total += height(i);
    }

    __device__ double height(int i) const { return fmax(1 - fabs((first + i - centre + 0.5) * slope), 0.0); }
    __device__ int weight(int i) const { return int(0.5 + height(i) / total * (1 << BITS)); }
    __device__ static int pixel(int sum) { return min((sum + HALF) >> BITS, 255); }
};

// Each row is resized across and rounded to 8 bits before the rows are blended.
__device__ inline void sample_antialiased(const Source& source, int x, int y, float* rgb) {
    constexpr int KEPT = 8;  // Weights that stay in registers: all of them, unless it shrinks over 4 times.
    const Window across(x, source.width, source.placed_width), down(y, source.height, source.placed_height);
    int kept[KEPT], sums[3] = {};
#pragma unroll
    for (int i = 0; i < KEPT; ++i) kept[i] = i < across.count ? across.weight(i) : 0;
    for (int row = 0; row < down.count; ++row) {
        const unsigned char* start = source.pixels + (size_t(down.first + row) * source.width + across.first) * 3;
        int line[3] = {};
        auto add = [&](int i, int weight) {
            for (int c = 0; c < 3; ++c) line[c] += start[i * 3 + c] * weight;
        };
#pragma unroll
        for (int i = 0; i < KEPT; ++i)
            if (i < across.count) add(i, kept[i]);
        for (int i = KEPT; i < across.count; ++i) add(i, across.weight(i));
        const int weight = down.weight(row);
        for (int c = 0; c < 3; ++c) sums[c] += Window::pixel(line[c]) * weight;
    }
    for (int c = 0; c < 3; ++c) rgb[c] = Window::pixel(sums[c]);
}

extern "C" __global__ void preprocess(const __grid_constant__ Buffers buffers) {
    const int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= WIDTH * HEIGHT) return;
    const Source source = buffers.sources[blockIdx.y];
    auto store = [&](int c, float value) {
        const size_t index = size_t(blockIdx.y) * CHANNELS * WIDTH * HEIGHT +
                             (CHANNELS_LAST ? pixel * CHANNELS + c : c * WIDTH * HEIGHT + pixel);
        if (TYPE == FLOAT32) static_cast<float*>(buffers.tensor)[index] = value;
        if (TYPE == FLOAT16) static_cast<unsigned short*>(buffers.tensor)[index] = half_pair(value, 0);
        if (TYPE == UINT8) static_cast<unsigned char*>(buffers.tensor)[index] = fminf(fmaxf(rintf(value), 0), 255);
    };
    constexpr float offsets[] = {OFFSETS}, divisors[] = {DIVISORS};
    const int x = pixel % WIDTH - source.left, y = pixel / WIDTH - source.top;
    if (x < 0 || y < 0 || x >= source.placed_width || y >= source.placed_height) {
        for (int c = 0; c < CHANNELS; ++c) store(c, (FILL - offsets[c]) / divisors[c]);
        return;
    }

    float rgb[3];
    if (INTERPOLATION == PILLOW) sample_antialiased(source, x, y, rgb);
    else if (INTERPOLATION == OPENCV_EXACT) sample_fixed_point(source, x, y, rgb);
    else sample_bilinear(source, x, y, rgb);
    if (CHANNELS == 1) rgb[0] = rgb[0] * 0.299f + rgb[1] * 0.587f + rgb[2] * 0.114f;
    for (int c = 0; c < CHANNELS; ++c)
        store(c, (rgb[BGR && CHANNELS == 3 ? 2 - c : c] - offsets[c]) / divisors[c]);
}
