// TableDecode: decoding and NMS for outputs that have a row for each box, as most ONNX exports do.
// harness/tasks/boxes/table.py defines the result.
//
// The host sets the four columns below, SCORE_COLUMNS, TRANSPOSED, BOX_FORMAT, ACTIVATION, UNIT_X, UNIT_Y and
// LEVEL_LIST.
#include "rounding.cuh"
#include "select.cuh"

enum BoxFormat { CORNERS, CENTRE, GRID };
enum Activation { NONE, SIGMOID, SOFTMAX };

// Columns from `first` on, in an input of this width. A width of 0 means that the model has none.
template <int INPUT, int FIRST, int WIDTH>
struct Column {
    static constexpr bool present = WIDTH > 0;

    __device__ static float at(const Buffers& buffers, size_t box, size_t offset = 0) {
        const size_t column = FIRST + offset;
        return buffers.input(INPUT, 1ull * BOXES * WIDTH)[TRANSPOSED ? column * BOXES + box : box * WIDTH + column];
    }
};
using Geometry = Column<GEOMETRY_COLUMN>;
using Scores = Column<SCORES_COLUMN>;
using Objectness = Column<OBJECTNESS_COLUMN>;
using Label = Column<LABEL_COLUMN>;

struct Level {
    unsigned first_box, stride, columns;
};
constexpr Level LEVELS[] = {LEVEL_LIST};

template <int INDEX = sizeof(LEVELS) / sizeof(Level) - 1>
__device__ inline Level level_of(unsigned box) {
    constexpr Level level = LEVELS[INDEX];
    if constexpr (INDEX == 0) return level;
    else return box >= level.first_box ? level : level_of<INDEX - 1>(box);
}

__device__ inline float4 decode_box(const Buffers& buffers, unsigned box) {
    const Level level = level_of(box);
    const unsigned cell = box - level.first_box;
    auto extent = [&](int axis, unsigned position, float unit) {
        float first = Geometry::at(buffers, box, axis), second = Geometry::at(buffers, box, axis + 2);
        if (BOX_FORMAT == GRID) first += position, second = rounded_exp(second), unit = level.stride;
        first *= unit, second *= unit;
        return BOX_FORMAT == CORNERS ? make_float2(first, second) : make_float2(first - second * 0.5f, first + second * 0.5f);
    };
    const float2 x = extent(0, cell % level.columns, UNIT_X), y = extent(1, cell / level.columns, UNIT_Y);
    return make_float4(x.x, y.x, x.y, y.y);
}

// A whole block calls this with 32 boxes, and 8 threads share each one's classes. Neighbouring threads read
// neighbouring addresses whichever way the table lies.
template <class BoxAt>
__device__ inline void scan_boxes(const Buffers& buffers, BoxAt box_in) {
    constexpr int SHARES = SCAN_THREADS / WARP, IN_FLIGHT = 10, COUNT = Label::present ? 1 : CLASSES;
    const int slot = TRANSPOSED ? threadIdx.x % WARP : threadIdx.x / SHARES;
    const int share = TRANSPOSED ? threadIdx.x / WARP : threadIdx.x % SHARES;
    const unsigned box = box_in(slot);
    Workspace& work = buffers.workspace<Workspace>();

    bool live = box < BOXES;
    const float factor = Objectness::present && live ? Objectness::at(buffers, box) : 1;
    const float label = Label::present && live ? rintf(Label::at(buffers, box)) : 0;
    live &= label >= 0 && label < CLASSES;
    if (live && share == 0) work.boxes[box] = decode_box(buffers, box);
    auto raw = [&](int column) { return Scores::at(buffers, box, column); };
    const Softmax softmax = ACTIVATION == SOFTMAX && live ? Softmax::of(SCORE_COLUMNS, raw) : Softmax{};

    Key best = 0;
    for (int first = 0; first < COUNT; first += IN_FLIGHT * SHARES) {
        float scores[IN_FLIGHT];
        auto column = [&](int i) { return first + i * SHARES + share; };
        auto wanted = [&](int i) { return live && column(i) < COUNT; };
        auto key_at = [&](int i) { return make_key(scores[i], box, Label::present ? int(label) : column(i)); };
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) scores[i] = wanted(i) ? raw(column(i)) : 0;
        unsigned passing = 0;
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            if (!wanted(i)) continue;
            const float x = scores[i];
            scores[i] = ACTIVATION == SIGMOID ? sigmoid_score(factor, x) : factor * (ACTIVATION == SOFTMAX ? softmax(x) : x);
            if (passes(scores[i])) passing |= 1 << i, best = max(best, key_at(i));
        }
        if (MULTI_LABEL) offer<IN_FLIGHT>(work, passing, key_at);
    }
    if (MULTI_LABEL) return;

    __shared__ Key bests[SHARES][WARP];
    bests[share][slot] = best;
    __syncthreads();
    best = 0;
    for (int i = 0; i < SHARES && threadIdx.x < WARP; ++i) best = max(best, bests[i][threadIdx.x]);
    __syncthreads();
    offer<1>(work, best != 0, [&](int) { return best; });
}

// With objectness, each thread first tests one box, and only those that pass are read further. They lie together in
// the table, so a block's warps take theirs from far apart.
KERNEL(scan, SCAN_THREADS) {
    if (!Objectness::present) return scan_boxes(buffers, [](int slot) { return blockIdx.x * WARP + slot; });
    __shared__ unsigned passed[SCAN_THREADS], count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    const unsigned box = (threadIdx.x / WARP * gridDim.x + blockIdx.x) * WARP + threadIdx.x % WARP;
    if (box < BOXES && Objectness::at(buffers, box) > SCORE_THRESHOLD) passed[atomicAdd(&count, 1)] = box;
    __syncthreads();
    for (unsigned first = 0; first < count; first += WARP)
        scan_boxes(buffers, [&](int slot) { return first + slot < count ? passed[first + slot] : unsigned(BOXES); });
}

KERNEL(select_boxes, SELECT_THREADS) { write_detections(buffers, select_detections(buffers)); }
