// Keypoints: x, y and visibility for each kept box. harness/tasks/keypoints/points.py defines the result.
//
// The host sets POINTS, VALUES (2 or 3 for each), RAW, GAIN, OFFSET, UNIT_X and UNIT_Y.
#include "carried.cuh"
#include "rounding.cuh"

constexpr int THREADS = 256;

KERNEL(keypoints, THREADS) {
    const int index = blockIdx.x * THREADS + threadIdx.x, detection = index / POINTS, first = index % POINTS * VALUES;
    if (detection >= MAX_DETECTIONS) return;
    float x = 0, y = 0, visibility = 0;
    if (detection < kept_count(buffers)) {
        const Carried values = carried_by(buffers, detection);
        x = RAW ? (values[first] * GAIN + (values.column + OFFSET)) * values.stride : values[first] * UNIT_X;
        y = RAW ? (values[first + 1] * GAIN + (values.row + OFFSET)) * values.stride : values[first + 1] * UNIT_Y;
        visibility = VALUES == 2 ? 1 : RAW ? series_sigmoid(values[first + 2]) : values[first + 2];
    }
    float* point = buffers.output<float>(0, 3ull * MAX_DETECTIONS * POINTS) + 3ull * index;
    point[0] = x, point[1] = y, point[2] = visibility;
}
