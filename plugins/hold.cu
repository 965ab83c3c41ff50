// Keep a stream busy for NANOSECONDS, so that the host can queue short work behind it without gaps.

struct Buffers {
    void* unused;
};

__device__ unsigned long long now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

extern "C" __global__ void hold(const __grid_constant__ Buffers buffers) {
    const unsigned long long start = now();
    while (now() - start < NANOSECONDS) {}
}
