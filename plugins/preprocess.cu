// Resize, letterbox and normalise a batch of RGB images of any sizes, in one pass.
// harness/tasks/preprocess.py defines the result.
//
// The host sets WIDTH, HEIGHT, CHANNELS, FILL, OPENCV, BGR, OFFSETS and DIVISORS. blockIdx.y is the image.

struct Source {
    const unsigned char* pixels;  // Rows of RGB triples, with no padding.
    int width, height;
    int left, top, placed_width, placed_height;
};

struct Buffers {
    const Source* sources;
    float* tensor;
};

struct Taps {
    int before, after;
    float weight;

    __device__ Taps(int index, int source, int target) {
        const float position = OPENCV ? fmaxf((index + 0.5f) * (float(source) / float(target)) - 0.5f, 0)
                                      : index * (float(source - 1) / float(max(target - 1, 1)));
        before = min(int(position), source - 1);
        after = min(before + 1, source - 1);
        weight = position - before;
    }

    __device__ float blend(float first, float second) const { return first * (1 - weight) + second * weight; }
};

extern "C" __global__ void preprocess(const __grid_constant__ Buffers buffers) {
    const int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= WIDTH * HEIGHT) return;
    const Source source = buffers.sources[blockIdx.y];
    float* out = buffers.tensor + size_t(blockIdx.y) * CHANNELS * WIDTH * HEIGHT + pixel;
    constexpr float offsets[] = {OFFSETS}, divisors[] = {DIVISORS};
    const int x = pixel % WIDTH - source.left, y = pixel / WIDTH - source.top;
    if (x < 0 || y < 0 || x >= source.placed_width || y >= source.placed_height) {
        for (int c = 0; c < CHANNELS; ++c) out[c * WIDTH * HEIGHT] = (FILL - offsets[c]) / divisors[c];
        return;
    }

    const Taps across(x, source.width, source.placed_width), down(y, source.height, source.placed_height);
    auto row_value = [&](int row, int c) {
        const unsigned char* start = source.pixels + size_t(row) * source.width * 3 + c;
        return across.blend(start[across.before * 3], start[across.after * 3]);
    };
    float rgb[3];
    for (int c = 0; c < 3; ++c) {
        rgb[c] = down.blend(row_value(down.before, c), row_value(down.after, c));
        if (OPENCV) rgb[c] = rintf(rgb[c]);
    }
    if (CHANNELS == 1) rgb[0] = rgb[0] * 0.299f + rgb[1] * 0.587f + rgb[2] * 0.114f;
    for (int c = 0; c < CHANNELS; ++c)
        out[c * WIDTH * HEIGHT] = (rgb[BGR && CHANNELS == 3 ? 2 - c : c] - offsets[c]) / divisors[c];
}
