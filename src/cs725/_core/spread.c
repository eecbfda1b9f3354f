/* Keeps the threads of a parallel region on different cores.
 *
 * Linux may wake a worker on the core of the thread that woke it, and on lightly loaded virtual
 * machines may leave it there for a second. libgomp's barriers spin, so each then costs a whole time
 * slice, and two threads are several times slower than one. The linker routes every parallel region
 * through this file, where a worker that finds its core taken moves to a free one. Its affinity is
 * restored at once, so the scheduler stays in charge. */
#define _GNU_SOURCE
#include <omp.h>
#include <sched.h>
#include <stdint.h>

typedef struct {
    void (*body)(void *);
    void *data;
    int n_workers_started;
    uint64_t taken[CPU_SETSIZE / 64];
} Region;

/* Whether the calling thread is the region's first on its core. */
static int claim_core(Region *region) {
    int core = sched_getcpu();
    if (core < 0 || core >= CPU_SETSIZE) return 1;
    uint64_t bit = (uint64_t)1 << core % 64;
    return !(__atomic_fetch_or(&region->taken[core / 64], bit, __ATOMIC_RELAXED) & bit);
}

static void move_to_free_core(Region *region) {
    cpu_set_t allowed, vacant;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    if (CPU_COUNT(&allowed) < omp_get_num_threads()) return; /* some threads must share */
    vacant = allowed;
    for (int word = 0; word < CPU_SETSIZE / 64; word++) {
        uint64_t bits = __atomic_load_n(&region->taken[word], __ATOMIC_RELAXED);
        for (; bits; bits &= bits - 1) CPU_CLR(64 * word + __builtin_ctzll(bits), &vacant);
    }
    if (sched_setaffinity(0, sizeof vacant, &vacant) != 0) return;
    claim_core(region);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

static int workers_are_late(Region *region) {
    int n_started = __atomic_load_n(&region->n_workers_started, __ATOMIC_RELAXED);
    return n_started < omp_get_num_threads() - 1;
}

static void enter(void *context) {
    Region *region = context;
    if (omp_get_thread_num() > 0) {
        if (!claim_core(region)) move_to_free_core(region);
        __atomic_fetch_add(&region->n_workers_started, 1, __ATOMIC_RELAXED);
    } else {
        /* A spinning worker starts within a microsecond. A later one may be queued behind us. */
        double now, start = omp_get_wtime();
        while (workers_are_late(region) && (now = omp_get_wtime()) < start + 100e-6)
            if (now > start + 2e-6) sched_yield();
    }
    region->body(region->data);
}

void __real_GOMP_parallel(void (*body)(void *), void *data, unsigned n_threads, unsigned flags);

void __wrap_GOMP_parallel(void (*body)(void *), void *data, unsigned n_threads, unsigned flags) {
    if (n_threads == 1) {
        __real_GOMP_parallel(body, data, n_threads, flags);
        return;
    }
    Region region = {.body = body, .data = data};
    claim_core(&region);
    __real_GOMP_parallel(enter, &region, n_threads, flags);
}
