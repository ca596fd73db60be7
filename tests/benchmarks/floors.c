// What the hardware allows: a cache line passed between two cores, and memcpy on one.
// Usage: floors FIRST_CPU SECOND_CPU BYTES. Prints seconds for each, one way and one copy.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { TRIPS = 2000000, COPIES = 2000, HUGE_PAGE = 2 << 20 };
static _Alignas(128) atomic_long ball;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void play(const char *cpu, long side) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(atoi(cpu), &set);
    sched_setaffinity(0, sizeof set, &set);
    for (long turn = side; turn < 2 * TRIPS; turn += 2) {
        while (atomic_load_explicit(&ball, memory_order_acquire) != turn) {}
        atomic_store_explicit(&ball, turn + 1, memory_order_release);
    }
}

static void *answer(void *cpu) {
    play(cpu, 1);
    return NULL;
}

static char *filled(size_t bytes) {
    char *buffer = aligned_alloc(HUGE_PAGE, bytes);
    madvise(buffer, bytes, MADV_HUGEPAGE);
    return memset(buffer, 1, bytes);
}

int main(int count, char **words) {
    if (count != 4) return 2;
    pthread_t partner;
    pthread_create(&partner, NULL, answer, words[2]);
    double start = now();
    play(words[1], 0);
    double one_way = (now() - start) / (2 * TRIPS);
    pthread_join(partner, NULL);

    size_t bytes = atol(words[3]);
    char *volatile from = filled(bytes), *volatile to = filled(bytes);
    start = now();
    for (int copy = 0; copy < COPIES; copy++) memcpy(to, from, bytes);
    printf("%g %g\n", one_way, (now() - start) / COPIES);
}
