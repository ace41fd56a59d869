// Just enough of CUDA for g++ to run the kernels' own source, one thread at a time.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <utility>

#define __global__
#define __device__
#define __launch_bounds__(...)
// Holds what the last block left, as on a GPU. The caller runs one kernel at a time.
#define __shared__ static

// A barrier. Round n of a block runs every thread from the start up to its barrier n, so no thread is past a barrier
// until all have reached it. Repeating earlier stretches is harmless, as each writes its shared memory only once.
static int barriers_left;
static bool stopped_at_barrier;
#define __syncthreads() \
    if (barriers_left-- == 0) return (void)(stopped_at_barrier = true)

struct Index { unsigned x, y, z; };
static Index blockIdx, threadIdx;

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };

using std::max;
using std::min;

template <typename To, typename From>
static To bits_as(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}
static unsigned __float_as_uint(float value) { return bits_as<unsigned>(value); }
static float __uint_as_float(unsigned bits) { return bits_as<float>(bits); }
static float __fdividef(float a, float b) { return a / b; }
static float saturated_fma(float a, float b, float c) { return fminf(fmaxf(fmaf(a, b, c), 0.0f), 1.0f); }

template <typename T>
static T __ldg(const T* address) {
    if ((size_t)address % alignof(T)) std::abort();  // as a GPU would
    return *address;
}

static unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; ++i) result |= (unsigned)(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}
static unsigned __dp2a_lo(unsigned shorts, unsigned bytes, unsigned sum) {
    return sum + (shorts & 0xffff) * (bytes & 0xff) + (shorts >> 16) * (bytes >> 8 & 0xff);
}
static unsigned __dp2a_hi(unsigned shorts, unsigned bytes, unsigned sum) { return __dp2a_lo(shorts, bytes >> 16, sum); }

// Round to nearest even. A carry out of the mantissa raises the exponent, as it should.
static unsigned short half_bits(float value) {
    const float size = fminf(fabsf(value), 65536.0f);
    const int exponent = max((int)(__float_as_uint(size) >> 23) - 127, -14);
    return std::signbit(value) << 15 | (((exponent + 14) << 10) + (int)rintf(ldexpf(size, 10 - exponent)));
}

// Like cuLaunchKernel: `arguments` points at each parameter's bytes. Refuses arguments of the wrong number or size.
template <typename... Parameters, size_t... I>
static int run(void (*kernel)(Parameters...), std::index_sequence<I...>, const unsigned* grid, unsigned threads,
               size_t count, void** arguments, const size_t* sizes) {
    if (count != sizeof...(I) || ((sizes[I] != sizeof(Parameters)) || ...)) return 1;
    for (blockIdx.z = 0; blockIdx.z < grid[2]; ++blockIdx.z)
        for (blockIdx.y = 0; blockIdx.y < grid[1]; ++blockIdx.y)
            for (blockIdx.x = 0; blockIdx.x < grid[0]; ++blockIdx.x)
                for (int round = 0; round == 0 || stopped_at_barrier; ++round) {
                    stopped_at_barrier = false;
                    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
                        barriers_left = round;
                        kernel(*(Parameters*)arguments[I]...);
                    }
                }
    return 0;
}

template <typename... Parameters, typename... Rest>
static int run_kernel(void (*kernel)(Parameters...), Rest... rest) {
    return run(kernel, std::index_sequence_for<Parameters...>(), rest...);
}

#define HOST_ENTRY(kernel)                                                                              \
    extern "C" int run_##kernel(const unsigned* grid, unsigned threads, size_t count, void** arguments, \
                                const size_t* sizes) {                                                  \
        return run_kernel(kernel, grid, threads, count, arguments, sizes);                              \
    }
