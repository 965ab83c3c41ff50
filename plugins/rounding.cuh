// Exponentials that equal those of harness/tasks/boxes/rounding.py. The host sets SCORE_THRESHOLD.
#pragma once

__device__ inline float rounded_exp(float x) { return float(exp(double(x))); }
__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + rounded_exp(-x)); }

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
