// Measures what the machine can do at most: limits THREADS prints operations on float32, 8-bit and
// 4-bit weights, bytes read, and operations on 16-bit weights, each per second on all threads.
// It shares no code with Baton. Compile it for the CPU that it runs on.

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#if defined(__AVX512BW__)
#include <immintrin.h>
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
typedef __m512i Integers;
#elif defined(__AVX2__)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
typedef __m256i Integers;
#elif defined(__aarch64__)
#include <arm_neon.h>
#define VECTOR_BYTES 16
typedef int32x4_t Integers;
#else
#error "the limits can be measured on AVX2, AVX-512 and NEON only"
#endif

typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));

// HIDE makes the compiler forget a register's value, so that it keeps the work.
#ifdef X86
#define HIDE(v) __asm__ volatile("" : "+v"(v))
#define CHAINS 12
#else
#define HIDE(v) __asm__ volatile("" : "+w"(v))
#define CHAINS 24
#endif
#define EACH(i, count) _Pragma("GCC unroll 32") for (int i = 0; i < (count); i++)

enum { ROUNDS = 1 << 22, TRIES = 5, MAX_THREADS = 1024, BLOCK_VECTORS = 8, HUGE_PAGE = 2 << 20, LEAD = 1024 };

static size_t share; // of the memory, for each thread

// A probe returns the operations, or the bytes, that it got through.
typedef double Probe(const char *memory);

static double multiply_floats(const char *memory) {
    Floats sums[CHAINS] = {0}, a = {0};
    for (int round = 0; round < ROUNDS; round++) {
        HIDE(a);
        EACH(i, CHAINS) {
            sums[i] += a * a;
            HIDE(sums[i]);
        }
    }
    return 2.0 * ROUNDS * CHAINS * (VECTOR_BYTES / 4);
}

#ifdef __AVX512BF16__
// This instruction takes longer than an FMA, so it needs more chains.
static double multiply_pairs(const char *memory) {
    __m512 sums[2 * CHAINS] = {0}, a = {0};
    for (int round = 0; round < ROUNDS / 2; round++) {
        HIDE(a);
        EACH(i, 2 * CHAINS) {
            sums[i] = _mm512_dpbf16_ps(sums[i], (__m512bh)a, (__m512bh)a);
            HIDE(sums[i]);
        }
    }
    return 2.0 * ROUNDS * CHAINS * (VECTOR_BYTES / 2);
}
#endif

// dot adds the products of so many vectors of bytes to sum, in the cheapest way.
static inline Integers dot(Integers sum, Integers a, int vectors) {
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
    EACH(i, vectors) sum = X86(dpbusd_epi32)(sum, a, a);
#elif defined(X86)
    Integers pairs = X86(maddubs_epi16)(a, a);
    EACH(i, vectors - 1) {
        HIDE(a);
        pairs = X86(add_epi16)(pairs, X86(maddubs_epi16)(a, a));
    }
    sum = X86(add_epi32)(sum, X86(madd_epi16)(pairs, a));
#elif defined(__ARM_FEATURE_DOTPROD)
    EACH(i, vectors) sum = vdotq_s32(sum, (int8x16_t)a, (int8x16_t)a);
#else
    EACH(i, vectors) {
        HIDE(a);
        sum = vpadalq_s16(sum, vmlal_high_s8(vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)a)), (int8x16_t)a, (int8x16_t)a));
    }
#endif
    return sum;
}

static inline __attribute__((always_inline)) double multiply_integers(int vectors) {
    Integers sums[CHAINS] = {0}, a = {0};
    for (int round = 0; round < ROUNDS / vectors; round++) {
        EACH(i, CHAINS) {
            HIDE(a);
            sums[i] = dot(sums[i], a, vectors);
            HIDE(sums[i]);
        }
    }
    return 2.0 * ROUNDS * CHAINS * VECTOR_BYTES;
}

static double multiply_bytes(const char *memory) { return multiply_integers(1); }

// Products of 4-bit weights are small enough to add up a block in 16 bits.
static double multiply_nibbles(const char *memory) { return multiply_integers(BLOCK_VECTORS); }

#if defined(__AMX_BF16__) && defined(__AMX_INT8__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>

enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18, TILE_ROWS = 16, TILE_ROW_BYTES = 64, TILE_ROUNDS = ROUNDS / 32 };

static void configure_tiles(void) {
    static const struct {
        uint8_t palette[16];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } config = {{1}, {[0 ... 7] = TILE_ROW_BYTES}, {[0 ... 7] = TILE_ROWS}};
    _tile_loadconfig(&config);
}

#define TILE_PROBE(name, instruction, value_bytes)                                              \
    static double name(const char *memory) {                                                    \
        configure_tiles();                                                                      \
        for (int round = 0; round < TILE_ROUNDS; round++) {                                     \
            instruction(0, 4, 6);                                                               \
            instruction(1, 4, 7);                                                               \
            instruction(2, 5, 6);                                                               \
            instruction(3, 5, 7);                                                               \
        }                                                                                       \
        _tile_release();                                                                        \
        return 2.0 * TILE_ROUNDS * 4 * TILE_ROWS * TILE_ROWS * (TILE_ROW_BYTES / value_bytes); \
    }
TILE_PROBE(multiply_pair_tiles, _tile_dpbf16ps, 2)
TILE_PROBE(multiply_byte_tiles, _tile_dpbssd, 1)
#define HAS_TILES
#endif

static inline double read_streams(const char *memory, int streams) {
    size_t length = share / streams;
    for (size_t at = 0; at < length; at += 64) {
        for (int i = 0; i < streams; i++) {
            __builtin_prefetch(memory + i * length + at + LEAD);
            (void)*(volatile const uint64_t *)(memory + i * length + at);
        }
    }
    return share;
}

// Which number of streams reads fastest depends on the CPU.
static double read_one(const char *memory) { return read_streams(memory, 1); }
static double read_two(const char *memory) { return read_streams(memory, 2); }
static double read_four(const char *memory) { return read_streams(memory, 4); }

static double fill(const char *memory) {
    memset((char *)memory, 1, share);
    return share;
}

typedef struct {
    pthread_t thread;
    Probe *probe;
    const char *memory;
    double done;
} Task;

static Task tasks[MAX_THREADS];
static int threads;

static void *run(void *argument) {
    Task *task = argument;
    task->done = task->probe(task->memory);
    return NULL;
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static double rate(Probe *probe) {
    double start = now(), done = 0;
    for (int i = 0; i < threads; i++) {
        tasks[i].probe = probe;
        if (pthread_create(&tasks[i].thread, NULL, run, &tasks[i]) != 0) {
            fprintf(stderr, "cannot start %d threads\n", threads);
            exit(1);
        }
    }
    for (int i = 0; i < threads; i++) {
        pthread_join(tasks[i].thread, NULL);
        done += tasks[i].done;
    }
    return done / (now() - start);
}

// best is the highest of floor and a few tries.
static double best(Probe *probe, double floor) {
    for (int i = 0; i < TRIES; i++) {
        double r = rate(probe);
        floor = r > floor ? r : floor;
    }
    return floor;
}

int main(int argc, char **argv) {
    threads = argc == 2 ? atoi(argv[1]) : 0;
    if (threads < 1 || threads > MAX_THREADS) {
        fprintf(stderr, "usage: limits THREADS, from 1 to %d\n", MAX_THREADS);
        return 2;
    }
    share = (size_t)(threads < 8 ? 512 / threads : 64) << 20; // in all, far beyond the caches
    size_t bytes = (share * threads / HUGE_PAGE + 1) * HUGE_PAGE;
    char *memory = aligned_alloc(HUGE_PAGE, bytes);
    if (!memory) {
        fprintf(stderr, "cannot allocate %zu bytes\n", bytes);
        return 1;
    }
#ifdef MADV_HUGEPAGE
    madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    for (int i = 0; i < threads; i++) {
        tasks[i].memory = memory + i * share;
    }
    rate(fill);
    double floats = best(multiply_floats, 0), pairs = floats, tile_bytes = 0;
#ifdef __AVX512BF16__
    pairs = best(multiply_pairs, pairs);
#endif
#ifdef HAS_TILES
    if (syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0) {
        pairs = best(multiply_pair_tiles, pairs);
        tile_bytes = best(multiply_byte_tiles, 0);
    }
#endif
    printf("%g %g %g %g %g\n", floats, best(multiply_bytes, tile_bytes), best(multiply_nibbles, tile_bytes),
           best(read_one, best(read_two, best(read_four, 0))), pairs);
    return 0;
}
