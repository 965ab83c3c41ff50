// For a plugin that runs behind one for boxes: the values that go with each kept box. harness/tasks/carried.py
// defines them.
//
// Its inputs are that plugin's HEADS inputs and then its outputs. The host also sets MAX_DETECTIONS and SOURCE_LIST.
#pragma once
#include "buffers.cuh"

enum KeptInput { COUNTS = HEADS, CORNERS, SCORES, LABELS, ROWS, FURTHER };

// Where the values of the boxes from `first_box` on are, and the grid of those boxes.
struct Source {
    int first_box, input;
    size_t size, start, box_step, value_step;
    int columns;
    float stride;
};
constexpr Source SOURCES[] = {SOURCE_LIST};

struct Carried {
    const Input* first;
    size_t step;
    int column, row;
    float stride;

    __device__ float operator[](int index) const { return first[index * step]; }
};

__device__ inline int kept_count(const Buffers& buffers) { return *buffers.input<int>(COUNTS, 1); }

template <int INDEX = sizeof(SOURCES) / sizeof(Source) - 1>
__device__ inline Carried carried_by_box(const Buffers& buffers, int box) {
    constexpr Source source = SOURCES[INDEX];
    if constexpr (INDEX > 0)
        if (box < source.first_box) return carried_by_box<INDEX - 1>(buffers, box);
    const int cell = box - source.first_box;
    const Input* first = buffers.input(source.input, source.size) + source.start + cell * source.box_step;
    return {first, source.value_step, cell % source.columns, cell / source.columns, source.stride};
}

__device__ inline Carried carried_by(const Buffers& buffers, int detection) {
    return carried_by_box(buffers, buffers.input<int>(ROWS, MAX_DETECTIONS)[detection]);
}
