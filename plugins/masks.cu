// Masks: from the kept boxes to their masks at the image's resolution, as COCO's run lengths.
// harness/tasks/masks/outlines.py defines the result.
//
// No pixel is ever computed. A block works out a box's logits on the coarse grid, and a thread then follows one column
// of the image down that grid, and solves for the pixel at which the sign changes.
//
// The host sets MAPS (the input with the prototypes, or -1 if each box has its own logits), CHANNELS, PACKED,
// GRID_ROWS, GRID_COLUMNS, CELLS_A_PIXEL_X, CELLS_A_PIXEL_Y, CAPACITY (bytes of text for one image) and RESIDENT (the
// blocks that are to fit on one multiprocessor).
#include "carried.cuh"
#include "runs.cuh"

constexpr int CELLS_AT_ONCE = 7168, STAGED_BYTES = 8192, CELLS = GRID_ROWS * GRID_COLUMNS;
constexpr bool CROPPED = MAPS >= 0;

// The image's pixels along one axis, of which [first, end) are in the box.
struct Axis {
    int size, first, end, cells;
    float step, origin;

    __device__ Axis(const float* mapping, float low, float high, float cells_a_pixel, int cells) : cells(cells) {
        auto pixel = [&](float x) { return int(ceilf(fminf(fmaxf((x - mapping[0]) * mapping[2], 0), mapping[4]))); };
        size = int(mapping[4]), first = CROPPED ? pixel(low) : 0, end = CROPPED ? pixel(high) : size;
        step = cells_a_pixel / mapping[2], origin = mapping[0] * cells_a_pixel + (step * 0.5f - 0.5f);
    }

    __device__ float on_grid(int pixel) const { return fminf(fmaxf(pixel * step + origin, 0), cells - 1); }
    __device__ int cell_before(int pixel) const { return int(on_grid(pixel)); }
    __device__ int cell_after(int pixel) const { return min(cell_before(pixel) + 1, cells - 1); }
    __device__ int pixel_after(float place) const { return int(fminf(fmaxf(ceilf((place - origin) / step), first), end)); }
};

__device__ inline float logit_at(const Buffers& buffers, const Carried& own, const float* weights, int cell) {
    if (!CROPPED) return own[cell];
    constexpr int STORED = PACKED ? (CHANNELS + 7) / 8 * 8 : CHANNELS;
    const Input* maps = buffers.input(max(MAPS, 0), 1ull * STORED * CELLS);
    struct alignas(PACKED ? 16 : sizeof(Input)) Packet {
        Input values[PACKED ? 8 : 1];
    };
    constexpr int WIDTH = sizeof(Packet) / sizeof(Input);
    float sum = 0;
#pragma unroll 32
    for (int channel = 0; channel < CHANNELS; channel += WIDTH) {
        const Packet packet = *reinterpret_cast<const Packet*>(maps + (PACKED ? cell * STORED + channel : channel * CELLS + cell));
#pragma unroll
        for (int i = 0; i < WIDTH; ++i)
            if (channel + i < CHANNELS) sum = fmaf(weights[channel + i], packet.values[i], sum);
    }
    return sum;
}

// One column of the image, between two columns of logits.
struct PixelColumn {
    const float *left, *right;
    float weight;
    int pitch, top, rows;
    unsigned changes[GRID_ROWS / 32 + 1];  // Bit r: the sign in row r is not that of the row before.

    __device__ float at(int row) const { return left[row * pitch] * (1 - weight) + right[row * pitch] * weight; }

    // Above the first row and below the last, the mask is off.
    __device__ void find_changes() {
        unsigned before = 0;
        for (int word = 0; word <= rows / 32; ++word) {
            unsigned on = 0;
#pragma unroll 8
            for (int bit = 0; bit < min(32, rows - 32 * word); ++bit) on |= unsigned(at(32 * word + bit) > 0) << bit;
            changes[word] = on ^ (on << 1 | before), before = on >> 31;
        }
    }

    // Visit the pixels at which the mask goes on or off. Two changes within one pixel are none.
    template <class Visit>
    __device__ void for_each_edge(const Axis& down, Visit visit) const {
        int pending = -1;
        for (int word = 0; word <= rows / 32; ++word) {
            for (unsigned bits = changes[word]; bits; bits &= bits - 1) {
                const int row = 32 * word + __ffs(bits) - 1;
                int y = row ? down.end : down.first;
                if (row && row < rows) y = down.pixel_after((top + row - 1) + at(row - 1) / (at(row - 1) - at(row)));
                if (pending >= 0 && y != pending) visit(pending);
                pending = y == pending ? -1 : y;
            }
        }
        if (pending >= 0) visit(pending);
    }
};

// Pixels are numbered column by column, so a run that reaches the foot of one may go on at the top of the next.
// One more column than the box has, which is empty, closes the last run.
__device__ inline void write_mask(const Buffers& buffers, const Carried& own, const float* weights, Axis across, const Axis& down, RunWriter& writer) {
    __shared__ float logits[CELLS_AT_ONCE];
    __shared__ bool ends_on[THREADS];
    if (down.end <= down.first || across.end < across.first) across.end = across.first;
    const int top = down.cell_before(down.first), rows = max(down.cell_after(down.end - 1) + 1 - top, 1);
    const int at_once = int(fminf(fmaxf((CELLS_AT_ONCE / rows - 4) / across.step, 1), THREADS));
    bool was_on = false;
    writer.start();
    for (int start = across.first; start <= across.end; start += at_once) {
        const int stop = min(start + at_once, across.end), left = across.cell_before(start);
        const int pitch = stop > start ? across.cell_after(stop - 1) + 1 - left : 0;
        for (int i = threadIdx.x; i < rows * pitch; i += THREADS)
            logits[i] = fminf(fmaxf(logit_at(buffers, own, weights, (top + i / pitch) * GRID_COLUMNS + left + i % pitch), -1e30f), 1e30f);
        __syncthreads();

        const int x = start + threadIdx.x;
        const bool inside = x < stop, last = x == across.end && threadIdx.x < at_once;
        PixelColumn column{logits + across.cell_before(x) - left, logits + across.cell_after(x) - left,
                           across.on_grid(x) - across.cell_before(x), pitch, top, inside ? rows : 0};
        column.find_changes();
        unsigned edges = 0;
        bool starts_on = false, at_foot = false;
        column.for_each_edge(down, [&](int y) { starts_on |= y == 0, at_foot |= y == down.size, edges += y > 0 && y < down.size; });
        ends_on[threadIdx.x] = at_foot;
        __syncthreads();

        const bool at_top = (inside || last) && x < across.size && starts_on != (threadIdx.x ? ends_on[threadIdx.x - 1] : was_on);
        was_on = ends_on[at_once - 1];
        writer.add(at_top + edges + last, [&](RunWriter::Collector add) {
            if (at_top) add(x * down.size);
            column.for_each_edge(down, [&](int y) {
                if (y > 0 && y < down.size) add(x * down.size + y);
            });
            if (last) add(across.size * down.size);
        });
    }
}

KERNEL(reset, 1) { buffers.workspace<unsigned>() = 0; }

// A mask gets its place once its length is known. One that is too long to wait in shared memory is made again there.
#define BOUNDS THREADS, RESIDENT
KERNEL(masks, BOUNDS) {
    __shared__ float weights[CHANNELS];
    __shared__ int ends[RunWriter::EARLIER + ENDS_AT_ONCE];
    __shared__ char staged[STAGED_BYTES];
    __shared__ unsigned place;
    uint2* spans = buffers.output<uint2>(0, MAX_DETECTIONS);
    const float* mapping = buffers.input<float>(FURTHER, 6);
    const int count = kept_count(buffers);
    for (int row = count + blockIdx.x * THREADS + threadIdx.x; row < MAX_DETECTIONS; row += gridDim.x * THREADS) spans[row] = {};

    for (int detection = blockIdx.x; detection < count; detection += gridDim.x) {
        const float4 box = buffers.input<float4>(CORNERS, MAX_DETECTIONS)[detection];
        const Carried own = carried_by(buffers, detection);
        for (int i = threadIdx.x; CROPPED && i < CHANNELS; i += THREADS) weights[i] = own[i];
        const Axis across(mapping, box.x, box.z, CELLS_A_PIXEL_X, GRID_COLUMNS), down(mapping + 1, box.y, box.w, CELLS_A_PIXEL_Y, GRID_ROWS);
        __syncthreads();
#pragma unroll 1
        for (RunWriter writer{staged, STAGED_BYTES, 0, 0, ends};;) {
            write_mask(buffers, own, weights, across, down, writer);
            if (writer.text != staged) break;
            if (threadIdx.x == 0) place = atomicAdd(&buffers.workspace<unsigned>(), writer.length), spans[detection] = {place, writer.length};
            __syncthreads();
            if (1ull * place + writer.length > CAPACITY) break;
            char* text = buffers.output<char>(1, CAPACITY) + place;
            if (writer.length <= STAGED_BYTES) {
                for (unsigned i = threadIdx.x; i < writer.length; i += THREADS) text[i] = staged[i];
                break;
            }
            writer = {text, writer.length, 0, 0, ends};
        }
    }
}
