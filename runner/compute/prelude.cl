// Opens every built-in program.

// A fused multiply-add rounds once, so a device that contracted would give other bytes.
#pragma OPENCL FP_CONTRACT OFF

// PoCL's LLVM takes newer processors for older ones, so AVX-512 is asked for function by function. Kernels
// cannot carry the attribute: each hands its work to a WORKER, and passes it no wide vector by value.
// On AMD's processors the compiler shuffles bytes with SSE4a, which among AVX code makes a kernel ten times slower.
#ifdef VNNI
#define WIDE __attribute__((target("avx512f,avx512bw,avx512vl,avx512dq,avx512vnni"), min_vector_width(512)))
#elif defined AVX512
#define WIDE __attribute__((target("avx512f,avx512bw,avx512vl,avx512dq,avx512vbmi"), min_vector_width(512)))
#elif defined AVX512F
#define WIDE __attribute__((target("avx512f,avx512bw,avx512vl,avx512dq"), min_vector_width(512)))
#elif defined CPU && defined __SSE4A__
#define WIDE __attribute__((target("no-sse4a")))
#else
#define WIDE
#endif

#ifdef CPU
// CPU schedules use Clang's vector extensions, which compile to faster code than vloadn and convert_*.
#define INLINE static inline __attribute__((always_inline)) WIDE
#define WORKER static __attribute__((noinline)) WIDE
#define VECTOR(type, lanes) type __attribute__((ext_vector_type(lanes)))
#define UNALIGNED __attribute__((aligned(1)))
#define CAST __builtin_convertvector
#else
#define INLINE static inline
#define WORKER static
#endif

#define UNROLL _Pragma("unroll")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#if defined AVX512 && !defined VNNI
typedef char block __attribute__((vector_size(64), aligned(1)));

// For each byte of `picks`, that one of the 256 bytes at `from`.
INLINE block pick_bytes(__global const block *from, block picks) {
    block low = __builtin_ia32_vpermi2varqi512(from[0], picks, from[1]);
    block high = __builtin_ia32_vpermi2varqi512(from[2], picks, from[3]);
    return low ^ ((low ^ high) & (picks >> 7));
}
#endif
