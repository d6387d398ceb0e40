#include "probes.h"

#include <cstdint>
#include <cstring>

#include "gil.h"

extern "C" {
uint64_t rl_cpu_features(void);
uint32_t rl_usable_cpus(void);
}

namespace rushlight {
namespace {

// Enough independent sums to hide the latency of two multiply-add units, or of four on aarch64.
#if defined(__aarch64__)
constexpr int CHAINS = 24;
#else
constexpr int CHAINS = 12;
#endif

// Gives the number of operations that it did.
template <int Bytes> [[gnu::always_inline]] inline int64_t multiply_add(int64_t steps) {
    typedef float Vector __attribute__((vector_size(Bytes)));
    volatile float half = 0.5f; // every sum converges to 1, so none is ever subnormal
    const Vector x = Vector{} + half;
    Vector sums[CHAINS];
    for (Vector &sum : sums)
        sum = Vector{} + half;
    for (int64_t step = 0; step < steps; step++) {
#pragma GCC unroll 24
        for (Vector &sum : sums)
            sum = sum * x + x;
    }
    for (Vector &sum : sums) {
        [[maybe_unused]] volatile Vector kept = sum;
    }
    return steps * CHAINS * 2 * (Bytes / int64_t{sizeof(float)});
}

// Reads several streams at once, since one leaves the prefetchers idle. Gives the bytes read.
template <int Bytes> [[gnu::always_inline]] inline int64_t read(const char *data, int64_t size) {
    typedef uint64_t Vector __attribute__((vector_size(Bytes)));
    constexpr int STREAMS = 4;
    const int64_t length = size / (STREAMS * Bytes) * Bytes;
    Vector total{};
    for (int64_t offset = 0; offset < length; offset += Bytes) {
        for (int stream = 0; stream < STREAMS; stream++) {
            Vector value;
            std::memcpy(&value, data + stream * length + offset, Bytes);
            total ^= value;
        }
    }
    [[maybe_unused]] volatile Vector kept = total;
    return length * STREAMS;
}

#if defined(__x86_64__)
[[gnu::target("avx512f")]] int64_t multiply_add_avx512(int64_t steps) {
    return multiply_add<64>(steps);
}

[[gnu::target("avx2,fma")]] int64_t multiply_add_avx2(int64_t steps) {
    return multiply_add<32>(steps);
}

[[gnu::target("avx2")]] int64_t read_avx2(const char *data, int64_t size) {
    return read<32>(data, size);
}
#endif

int64_t multiply_add_widest(int64_t steps) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f"))
        return multiply_add_avx512(steps);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return multiply_add_avx2(steps);
#endif
    return multiply_add<16>(steps);
}

int64_t read_widest(const char *data, int64_t size) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2"))
        return read_avx2(data, size);
#endif
    return read<16>(data, size);
}

} // namespace

void bind_probes(nb::module_ &module) {
    module.def("cpu_features", rl_cpu_features);
    module.def("usable_cpus", rl_usable_cpus);
    module.def("probe_arithmetic", [](int64_t steps) {
        return without_gil([=] { return multiply_add_widest(steps); });
    });
    module.def("probe_memory", [](const nb::bytes &block) {
        const char *data = block.c_str();
        const auto size = static_cast<int64_t>(block.size());
        return without_gil([=] { return read_widest(data, size); });
    });
}

} // namespace rushlight
