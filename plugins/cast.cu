// Turn an output of a ready-made engine into the floats that the plugins read.
//
// The host sets COUNT (for one image), SOURCE, and SWAP, which exchanges each pair of values. blockIdx.y is the image.
#include "half.cuh"

using Source = SOURCE;

struct Buffers {
    const Source* source;
    float* target;
};

extern "C" __global__ void cast(const __grid_constant__ Buffers buffers) {
    const size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x, first = size_t(blockIdx.y) * COUNT;
    if (index < COUNT) buffers.target[first + index] = float(buffers.source[first + (index ^ SWAP)]);
}
