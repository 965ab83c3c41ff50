// The one argument of every plugin kernel. blockIdx.y is the image.
//
// The host sets INPUTS, OUTPUTS, WORKSPACE_BYTES (for one image) and Input (float or Half).
#pragma once
#include "half.cuh"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

struct Buffers {
    const void* inputs[INPUTS];
    void* outputs[OUTPUTS];
    char* workspaces;

    // These return this image's part of a tensor that has `size` elements for each image.
    template <class T = Input>
    __device__ const T* input(int index, size_t size) const {
        return static_cast<const T*>(inputs[index]) + blockIdx.y * size;
    }

    template <class T>
    __device__ T* output(int index, size_t size) const {
        return static_cast<T*>(outputs[index]) + blockIdx.y * size;
    }

    template <class T>
    __device__ T& workspace() const {
        static_assert(sizeof(T) <= WORKSPACE_BYTES, "the host must allocate all of it");
        return *reinterpret_cast<T*>(workspaces + size_t(blockIdx.y) * WORKSPACE_BYTES);
    }
};

#define KERNEL(name, threads) \
    extern "C" __global__ void __launch_bounds__(threads) name(const __grid_constant__ Buffers buffers)
