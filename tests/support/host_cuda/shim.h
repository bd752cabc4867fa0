// What a CUDA kernel takes for granted, for g++. scheduler.cpp supplies the threads.
#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <limits>
#include <type_traits>
#include <utility>

#define __CUDACC_VER_MAJOR__ 13
#include <vector_types.h>

#undef __shared__
#define __shared__ static  // Blocks run one after another.
#undef __forceinline__
#define __forceinline__ inline
#undef __noinline__
#define __noinline__
#undef __launch_bounds__
#define __launch_bounds__(...)

extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
void host_cuda_block_barrier();
void host_cuda_warp_barrier();
int host_cuda_lane();
void host_cuda_shuffle(void *value, size_t size, int lane);
}

constexpr int warpSize = 32;

inline void __syncthreads() { host_cuda_block_barrier(); }
inline void __syncwarp(unsigned = 0) { host_cuda_warp_barrier(); }
inline void __threadfence() {}
inline void __threadfence_system() {}

template <class T> T __shfl_sync(unsigned, T value, int lane, int = 32) {
  host_cuda_shuffle(&value, sizeof value, lane);
  return value;
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int by, int = 32) {
  return __shfl_sync(mask, value, host_cuda_lane() - by);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, int by, int = 32) {
  return __shfl_sync(mask, value, host_cuda_lane() + by);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits, int = 32) {
  return __shfl_sync(mask, value, host_cuda_lane() ^ bits);
}

// Only one thread runs at a time, so an atomic is a plain update.
#define ATOMIC(T, name, updated) \
  inline T name(T *address, T value) { T old = *address; *address = updated; return old; }
#define INTEGER_ATOMICS(T)                                                                 \
  ATOMIC(T, atomicAdd, old + value) ATOMIC(T, atomicSub, old - value)                      \
  ATOMIC(T, atomicMax, value > old ? value : old) ATOMIC(T, atomicAnd, old & value)        \
  ATOMIC(T, atomicMin, value < old ? value : old) ATOMIC(T, atomicOr, old | value)         \
  ATOMIC(T, atomicXor, old ^ value) ATOMIC(T, atomicExch, value)                           \
  inline T atomicCAS(T *address, T expected, T value) {                                    \
    return *address == expected ? atomicExch(address, value) : *address;                   \
  }
INTEGER_ATOMICS(int) INTEGER_ATOMICS(unsigned) INTEGER_ATOMICS(unsigned long long)
ATOMIC(float, atomicAdd, old + value) ATOMIC(double, atomicAdd, old + value)
ATOMIC(float, atomicExch, value)
ATOMIC(long long, atomicMax, value > old ? value : old)
ATOMIC(long long, atomicMin, value < old ? value : old)

#define SAME_BITS(name, From, To) inline To name(From x) { return __builtin_bit_cast(To, x); }
SAME_BITS(__float_as_int, float, int) SAME_BITS(__int_as_float, int, float)
SAME_BITS(__float_as_uint, float, unsigned) SAME_BITS(__uint_as_float, unsigned, float)
SAME_BITS(__double_as_longlong, double, long long) SAME_BITS(__longlong_as_double, long long, double)

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
template <class T> T __ldg(const T *address) { return *address; }

#define EXTREME(name, of_floats, beats)                                                       \
  template <class A, class B,                                                                 \
            class = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>>>     \
  auto name(A a, B b) {                                                                       \
    using C = decltype(a + b);                                                                \
    if constexpr (std::is_floating_point_v<C>) return C(of_floats(C(a), C(b)));               \
    else return C(a) beats C(b) ? C(a) : C(b);                                                \
  }
EXTREME(min, fmin, <) EXTREME(max, fmax, >)

// CUDA's math functions that the C library lacks.
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
inline double erfcx(double x) {
  if (x < 100) return expl((long double)x * x) * erfcl(x);
  return (1 - (0.5 - 0.75 / (x * x)) / (x * x)) / (x * sqrt(M_PI));
}
inline double erfcinv(double y) {
  if (!(y > 0 && y < 2)) return y == 0 ? INFINITY : y == 2 ? -INFINITY : NAN;
  long double low = -30, high = 30;
  for (int step = 0; step < 80; step++) {
    long double middle = (low + high) / 2;
    (erfcl(middle) > y ? low : high) = middle;
  }
  return y == 1 ? 0 : low;
}
inline double erfinv(double y) { return fabs(y) < 1e-8 ? y * sqrt(M_PI) / 2 : erfcinv(1 - y); }
inline double normcdfinv(double p) { return -M_SQRT2 * erfcinv(2 * p); }
inline double sinpi(double x) { return x == rint(x) ? 0 * x : sinl(M_PIl * fmod(x, 2)); }
inline double cospi(double x) { return sinpi(fmod(x, 2) + 0.5); }
inline double host_cuda_bessel_i(int order, double x) {
  long double term = order ? x / 2 : 1, sum = term;
  for (int k = 1; k < 2000; k++) sum += term *= (long double)x * x / (4.0L * k * (k + order));
  return sum;
}
inline double cyl_bessel_i0(double x) { return host_cuda_bessel_i(0, x); }
inline double cyl_bessel_i1(double x) { return host_cuda_bessel_i(1, x); }
#define FOR_FLOAT(name)                                     \
  inline float name##f(float x) { return name(double(x)); } \
  inline float name(float x) { return name(double(x)); }
FOR_FLOAT(rsqrt) FOR_FLOAT(normcdf) FOR_FLOAT(erfcx) FOR_FLOAT(erfcinv) FOR_FLOAT(erfinv)
FOR_FLOAT(normcdfinv) FOR_FLOAT(sinpi) FOR_FLOAT(cospi)
FOR_FLOAT(cyl_bessel_i0) FOR_FLOAT(cyl_bessel_i1)

namespace host_cuda {

template <class T> T load(void *argument) {
  alignas(T) char bytes[sizeof(T)];  // CuPy does not align its arguments.
  memcpy(bytes, argument, sizeof(T));
  return *reinterpret_cast<T *>(bytes);
}
template <class... P, size_t... I>
void call(void (*kernel)(P...), void **arguments, std::index_sequence<I...>) {
  kernel(load<P>(arguments[I])...);
}
template <class... P> void call(void (*kernel)(P...), void **arguments) {
  call(kernel, arguments, std::index_sequence_for<P...>{});
}
template <class... P> constexpr unsigned long long pointer_parameters(void (*)(P...)) {
  unsigned long long mask = 0, bit = 1;
  ((mask |= std::is_pointer_v<P> ? bit : 0, bit <<= 1), ...);
  return mask;
}

}  // namespace host_cuda

#define HOST_CUDA_EXPORT(...)                                                                  \
  extern "C" {                                                                                 \
  __attribute__((externally_visible)) void host_cuda_thread(void **arguments) {             \
    host_cuda::call(__VA_ARGS__, arguments);                                                   \
  }                                                                                            \
  __attribute__((externally_visible)) unsigned long long host_cuda_pointer_parameters =     \
      host_cuda::pointer_parameters(__VA_ARGS__);                                              \
  }
