// FP16 for storage only: all arithmetic is in float.
#pragma once
#include "ptx.cuh"

struct Half {
    unsigned short bits;

    __device__ operator float() const { return float_from_half(bits); }
};
