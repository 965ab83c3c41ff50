// Exponentials that equal those of harness/tasks/boxes/rounding.py. The host sets SCORE_THRESHOLD.
#pragma once

__device__ inline float rounded_exp(float x) { return float(exp(double(x))); }
__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + rounded_exp(-x)); }

// In single precision throughout, since most GPUs are slow in double. It is within 3 units in the last place.
__device__ inline float series_exp(float x) {
    x = x < -87 ? -87 : x > 89 ? 89 : x;
    const float doublings = rintf(x * 1.442695f), rest = (x - doublings * 0.693359375f) + doublings * 2.1219444e-4f;
    float sum = 1.0f / 5040;
#pragma unroll
    for (int power = 6, factorial = 720; power >= 0; factorial /= max(power--, 1)) sum = sum * rest + 1.0f / factorial;
    return sum * __uint_as_float(unsigned(__float2int_rn(doublings) + 127) << 23);
}

__device__ inline float series_sigmoid(float x) { return 1.0f / (1.0f + series_exp(-x)); }

// Return factor * sigmoid(x), or 0 if a quick estimate shows that it cannot pass, as nearly all cannot.
__device__ inline float sigmoid_score(float factor, float x) {
    const bool hopeless = __fdividef(factor, 1.0f + __expf(-x)) * 1.001f + 1e-30f < SCORE_THRESHOLD;
    return hopeless ? 0 : factor * sigmoid(x);
}

struct Softmax {
    float peak;
    double total;

    template <class At>
    __device__ static Softmax of(int count, At at) {
        Softmax softmax{at(0)};
        for (int i = 1; i < count; ++i) softmax.peak = fmaxf(softmax.peak, at(i));
        for (int i = 0; i < count; ++i) softmax.total += exp(double(at(i)) - softmax.peak);
        return softmax;
    }

    __device__ float operator()(float x) const { return float(exp(double(x) - peak) / total); }
};
