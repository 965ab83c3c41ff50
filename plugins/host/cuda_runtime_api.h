// All that TensorRT's headers need from CUDA's, so that the host builds without the CUDA toolkit.
#pragma once
#include <cstddef>

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
