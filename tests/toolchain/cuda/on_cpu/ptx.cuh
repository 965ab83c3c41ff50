// Stands in for plugins/ptx.cuh and for CUDA itself, so that a C++ compiler can run the kernels.
// A block's threads are coroutines that take turns at each barrier or shuffle.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <type_traits>
#include <vector>

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __expf expf
#define __powf powf
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __fdividef(a, b) ((a) / (b))
using std::isfinite;

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __float2int_rn(float x) { return x == x ? int(rintf(fminf(fmaxf(x, -2e9f), 2e9f))) : 0; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
template <class A, class B, class T = std::common_type_t<A, B>> T min(A a, B b) { return T(a) < T(b) ? a : b; }
template <class A, class B, class T = std::common_type_t<A, B>> T max(A a, B b) { return T(a) > T(b) ? a : b; }
template <class T, class U> T atomicAdd(T* place, U value) { return (*place += value) - value; }
template <class T> void atomicMax(T* place, T value) { *place = max(*place, value); }

static uint2 threadIdx, blockIdx, gridDim;

static struct Block {
    struct Barrier { unsigned arrived, turn; } barriers[33];  // One for each warp, and the block's.
    jmp_buf scheduler, threads[1024];
    unsigned size, started, progress;
    bool running[1024];
    std::function<void()> kernel;

    void pause() { if (!_setjmp(threads[threadIdx.x])) _longjmp(scheduler, 1); }

    void wait(Barrier& barrier, unsigned count) {
        const unsigned turn = barrier.turn;
        if (++progress, ++barrier.arrived == count) barrier = {0, turn + 1};
        do pause();
        while (barrier.turn == turn);
    }

    void run();
} block;

static void thread_main() {
    for (;; block.running[threadIdx.x] = false, ++block.progress) block.pause(), block.kernel();
}

// Threads run in a scrambled order, so that a missing barrier shows.
__attribute__((optimize("O0"))) inline void Block::run() {
    for (; started < size; ++started) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {malloc(1 << 16), 0, 1 << 16};
        makecontext(&context, thread_main, 0);
        threadIdx.x = started;
        if (!_setjmp(scheduler)) setcontext(&context);
    }
    memset(running, true, size);
    for (bool any = true; any;) {
        const unsigned before = progress;
        any = false;
        for (unsigned i = 0; i < size; ++i) {
            threadIdx.x = (i * 389 + 77) % size;
            if (running[threadIdx.x] && !_setjmp(scheduler)) _longjmp(threads[threadIdx.x], 1);
            any |= running[threadIdx.x];
        }
        if (any && progress == before) abort();  // Some threads wait for others that never come.
    }
}

inline void __syncthreads() { block.wait(block.barriers[32], block.size); }

inline int __syncthreads_count(bool value) {
    static int totals[3];
    const unsigned turn = block.barriers[32].turn % 3;
    totals[turn] = (block.barriers[32].arrived ? totals[turn] : 0) + value;
    __syncthreads();
    return totals[turn];
}

// Return every lane's value. Two copies take turns, since a lane may be a call ahead of another.
template <class T>
const T* of_warp(T value) {
    static T values[2][1024];
    Block::Barrier& barrier = block.barriers[threadIdx.x / 32];
    T* lanes = values[barrier.turn % 2] + threadIdx.x / 32 * 32;
    lanes[threadIdx.x % 32] = value;
    block.wait(barrier, 32);
    return lanes;
}

template <class T> T __shfl_sync(unsigned, T value, int lane) { return of_warp(value)[lane % 32]; }
template <class T> T __shfl_xor_sync(unsigned, T value, int mask) { return __shfl_sync(0, value, threadIdx.x % 32 ^ mask); }
template <class T> T __shfl_up_sync(unsigned, T value, unsigned step) {
    return __shfl_sync(0, value, threadIdx.x % 32 - (threadIdx.x % 32 >= step ? step : 0));
}

inline unsigned lanes_with(int value, int wanted) {
    const int* lanes = of_warp(value);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; ++lane) bits |= unsigned(lanes[lane] == wanted) << lane;
    return bits;
}
inline unsigned __match_any_sync(unsigned, int value) { return lanes_with(value, value); }
inline unsigned __ballot_sync(unsigned, bool value) { return lanes_with(value, 1); }
inline bool __any_sync(unsigned, bool value) { return lanes_with(value, 1); }

inline float float_from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

inline unsigned half_pair(float first, float second) {
    const _Float16 pair[2] = {_Float16(first), _Float16(second)};
    return __builtin_bit_cast(unsigned, pair);
}

inline void multiply_add(float (&sums)[4], uint2 upper, uint2 lower, uint2 column) {
    struct Terms { _Float16 rows[2][4], column[4]; };
    const uint2 own[3] = {upper, lower, column};
    const Terms* lanes = of_warp(__builtin_bit_cast(Terms, own));
    const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
    for (int i = 0; i < 4; ++i)
        for (int k = 0; k < 16; ++k)
            sums[i] += float(lanes[4 * g + k / 4].rows[i / 2][k % 4]) * float(lanes[4 * (2 * q + i % 2) + k / 4].column[k % 4]);
}

template <class Buffers>
void launch(void (*kernel)(Buffers), unsigned blocks, unsigned batch, unsigned threads, const void* pointers) {
    block.size = threads, gridDim = {blocks, batch};
    block.kernel = [&] { kernel(*static_cast<const Buffers*>(pointers)); };
    for (blockIdx.y = 0; blockIdx.y < batch; ++blockIdx.y)
        for (blockIdx.x = blocks; blockIdx.x-- > 0;) block.run();
}
