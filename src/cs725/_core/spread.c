/* Starts a parallel region with the threads that can be had, and keeps them on different cores.
 *
 * Linux may wake a worker on the core of the thread that woke it, and on lightly loaded virtual
 * machines may leave it there for a second. libgomp's barriers spin, so each then costs a whole time
 * slice, and two threads are several times slower than one. The linker routes every parallel region
 * through this file, where a worker that finds its core taken moves to a free one. Its affinity is
 * restored at once, so the scheduler stays in charge.
 *
 * libgomp ends the process if it cannot start a thread, so a region that might meet a limit on
 * threads or on address space runs on the calling thread alone. Its results are the same. */
#define _GNU_SOURCE
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { STARTUP_BYTES = 1 << 20 }; /* what a thread may allocate besides its stack */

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

static size_t stack_bytes(void) {
    const char *setting = getenv("OMP_STACKSIZE");
    size_t size = 0;
    if (setting) {
        char *unit;
        size = strtoull(setting, &unit, 10);
        while (*unit == ' ') unit++;
        char lower = *unit | 32;
        size <<= lower == 'g' ? 30 : lower == 'm' ? 20 : lower == 'b' ? 0 : 10;
    }
    pthread_attr_t defaults;
    if (!size && pthread_attr_init(&defaults) == 0) {
        pthread_attr_getstacksize(&defaults, &size);
        pthread_attr_destroy(&defaults);
    }
    return size;
}

/* Asked for every region, since memory fills up and libgomp ends threads that a team leaves idle. */
static int stacks_fit(unsigned n_threads) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return 1;
    size_t size = n_threads * (stack_bytes() + STARTUP_BYTES);
    void *room = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return room != MAP_FAILED && munmap(room, size) == 0;
}

/* Starts the number of threads that `count` points to, all alive at once. Null if it cannot. */
static void *start_chain(void *count) {
    pthread_t next;
    void *result = count;
    if ((*(unsigned *)count)-- == 0) return result;
    if (pthread_create(&next, NULL, start_chain, count) != 0) return NULL;
    pthread_join(next, &result);
    return result;
}

/* Tried once for each calling thread. A team needs one fewer, which covers a slow exit. */
static int threads_start(unsigned n_threads) {
    static __thread unsigned most_started, fewest_refused = -1;
    if (n_threads > most_started && n_threads < fewest_refused) {
        unsigned count = n_threads;
        *(start_chain(&count) ? &most_started : &fewest_refused) = n_threads;
    }
    return n_threads <= most_started;
}

void __real_GOMP_parallel(void (*body)(void *), void *data, unsigned n_threads, unsigned flags);

void __wrap_GOMP_parallel(void (*body)(void *), void *data, unsigned n_threads, unsigned flags) {
    if (n_threads == 1 || !stacks_fit(n_threads) || !threads_start(n_threads)) {
        __real_GOMP_parallel(body, data, 1, flags);
        return;
    }
    Region region = {.body = body, .data = data};
    claim_core(&region);
    __real_GOMP_parallel(enter, &region, n_threads, flags);
}
