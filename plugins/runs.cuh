// COCO's compressed run lengths, written by one block. harness/tasks/masks/runs.py defines them.
//
// The host sets THREADS.
#pragma once
#include "sums.cuh"

constexpr int WARPS = THREADS / WARP, ENDS_AT_ONCE = 2048, ENDS_PER_THREAD = ENDS_AT_ONCE / THREADS;

// A number goes five bits to a character, lowest first, until the rest is only its sign.
__device__ inline int characters_of(int number) { return (69 - __clzll(unsigned(number ^ number >> 31))) / 5; }

// A whole block calls its functions. What does not fit into `room` bytes is only counted.
struct RunWriter {
    static constexpr int EARLIER = 3;  // A number depends on so many ends before its own.

    char* text;
    unsigned room, length, runs;
    int* ends;  // EARLIER + ENDS_AT_ONCE in shared memory.

    __device__ void start() const {
        if (threadIdx.x < EARLIER) ends[threadIdx.x] = 0;
    }

    // Takes one thread's ends in turn, and keeps those that are among the next ENDS_AT_ONCE.
    struct Collector {
        int* ends;
        unsigned place;

        __device__ void operator()(int end) {
            if (place < ENDS_AT_ONCE) ends[place] = end;
            ++place;
        }
    };

    // Add the runs that end at the pixels which `each_end` gives a Collector, thread after thread.
    template <class EachEnd>
    __device__ void add(unsigned own, EachEnd each_end) {
        unsigned total;
        const unsigned before = block_prefix_sum<WARPS>(own, &total) - own;
        for (unsigned done = 0; done < total; done += ENDS_AT_ONCE) {
            if (own && before < done + ENDS_AT_ONCE && before + own > done) each_end(Collector{ends + EARLIER, before - done});
            __syncthreads();
            write(min(total - done, unsigned(ENDS_AT_ONCE)));
        }
    }

    // From the fourth run on, a number is the difference from the length two runs before.
    __device__ void write(unsigned count) {
        int numbers[ENDS_PER_THREAD];
        unsigned own = 0, total;
        const unsigned first = threadIdx.x * ENDS_PER_THREAD;
#pragma unroll
        for (int i = 0; i < ENDS_PER_THREAD; ++i) {
            if (first + i >= count) break;
            const int* end = ends + EARLIER + first + i;
            numbers[i] = end[0] - end[-1] - (runs + first + i > 2 ? end[-2] - end[-3] : 0);
            own += characters_of(numbers[i]);
        }
        const int carried_over = threadIdx.x < EARLIER ? ends[count + threadIdx.x] : 0;
        unsigned place = length + block_prefix_sum<WARPS>(own, &total) - own;
        if (threadIdx.x < EARLIER) ends[threadIdx.x] = carried_over;
#pragma unroll
        for (int i = 0; i < ENDS_PER_THREAD; ++i) {
            if (first + i >= count || length + total > room) break;
            for (int left = characters_of(numbers[i]); left--; numbers[i] >>= 5) text[place++] = 48 + (numbers[i] & 31) + (left ? 32 : 0);
        }
        length += total, runs += count;
        __syncthreads();
    }
};
