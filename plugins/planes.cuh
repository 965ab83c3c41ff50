// Finding a block's part of the heads. The host sets PLANE_LIST, and the source defines Plane before this.
#pragma once

constexpr Plane PLANES[] = {PLANE_LIST};

// Found by comparisons with constants, so that what no plane has is compiled away.
template <int INDEX = sizeof(PLANES) / sizeof(Plane) - 1>
__device__ inline Plane plane_of_block() {
    constexpr Plane plane = PLANES[INDEX];
    if constexpr (INDEX == 0) return plane;
    else return blockIdx.x >= plane.first_block ? plane : plane_of_block<INDEX - 1>();
}
