/* Each thread of a job gets a contiguous share of its tiles, so that from kernel to kernel it
 * tends to meet the rows that are in its cache. It claims from the front of its share, and then
 * steals from the back of the others'.
 *
 * A share is one atomic word, and a claim one compare-and-swap. A job cannot end while a claim on
 * it is open, so a thread reads the job only after it has claimed. That is the whole protocol: a
 * worker that is asleep or descheduled has claimed nothing, and nobody waits for it. */
#include "pool.h"

#include <string.h>

#include "cpu.h"
#include "platform.h"

enum {
    LINE = 128, /* two cache lines, since CPUs fetch them in pairs */
    TILE_BITS = 28,
    MAX_TILES = (1 << TILE_BITS) - 1,
    SPINS_PER_CLOCK_READ = 64,
    /* In nanoseconds: */
    WORKER_YIELDS_AFTER = 50 * 1000,
    WORKER_SLEEPS_AFTER_CALL = 500 * 1000,
    WORKER_SLEEPS_IN_CALL = 20 * 1000 * 1000,
    CALLER_SLEEPS_AFTER = 300 * 1000,
};

_Static_assert(RL_MAX_THREADS <= 1 << (64 - 2 * TILE_BITS), "a share holds the last thread");

typedef struct {
    uint32_t begin, end;
    uint32_t last_thread; /* of the job, so that a late worker cannot join one with fewer */
} share;

typedef struct {
    _Alignas(LINE) _Atomic uint64_t share;
    atomic_uint grain;
    atomic_uint asleep;
    /* This thread's earliest failure in the job: */
    uint32_t failed_at;
    int32_t status;
    int64_t details[2];
} thread_slot;

static struct {
    _Alignas(LINE) atomic_uint taken; /* 1 + the fork generation of its holder, or 0 */
    unsigned generation;
    uint32_t workers;

    _Alignas(LINE) rl_job job;
    int64_t first_tile;
    atomic_uint failed_at; /* the earliest claim that failed */

    _Alignas(LINE) atomic_uint finished; /* tiles that workers have ever run; it wraps */
    atomic_uint caller_asleep;

    thread_slot slots[RL_MAX_THREADS]; /* the first is the caller's */
} pool;

static uint64_t pack(share tiles) {
    return tiles.begin | (uint64_t)tiles.end << TILE_BITS |
           (uint64_t)tiles.last_thread << 2 * TILE_BITS;
}

static share unpack(uint64_t word) {
    return (share){word & MAX_TILES, word >> TILE_BITS & MAX_TILES,
                   (uint32_t)(word >> 2 * TILE_BITS)};
}

/* Claims half of what is left of a share, or all of it if a half is less than the grain. */
static bool claim(uint32_t thread, uint32_t owner, share *claimed) {
    thread_slot *slot = &pool.slots[owner];
    uint64_t word = atomic_load_explicit(&slot->share, memory_order_relaxed);
    for (;;) {
        share rest = unpack(word);
        uint32_t left = rest.end - rest.begin, count = left / 2;
        if (left == 0 || thread > rest.last_thread)
            return false;
        if (count == 0 || count < atomic_load_explicit(&slot->grain, memory_order_relaxed))
            count = left;
        *claimed = rest;
        if (thread == owner)
            rest.begin = claimed->end = rest.begin + count;
        else
            rest.end = claimed->begin = rest.end - count;
        if (atomic_compare_exchange_weak_explicit(&slot->share, &word, pack(rest),
                                                  memory_order_acquire, memory_order_relaxed))
            return true;
    }
}

/* Tiles before a failure still run, so the error is the same for any number of threads. */
static void run_claim(uint32_t thread, share claimed) {
    unsigned failed_at = atomic_load_explicit(&pool.failed_at, memory_order_relaxed);
    if (claimed.begin > failed_at)
        return;
    const rl_job *job = &pool.job;
    void *scratch = job->scratch + thread * job->scratch_stride;
    int32_t status = job->kernel(job->buffers, job->sizes, pool.first_tile + claimed.begin,
                                 pool.first_tile + claimed.end, scratch, rl_libm);
    if (status == RL_KERNEL_OK)
        return;
    thread_slot *slot = &pool.slots[thread];
    slot->failed_at = claimed.begin;
    slot->status = status;
    memcpy(slot->details, scratch, sizeof slot->details);
    while (claimed.begin < failed_at &&
           !atomic_compare_exchange_weak(&pool.failed_at, &failed_at, claimed.begin))
        ;
}

/* Runs claims on one share until it is empty, and returns the number of tiles. */
static uint32_t drain(uint32_t thread, uint32_t owner) {
    uint32_t tiles = 0;
    for (share claimed; claim(thread, owner, &claimed); tiles += claimed.end - claimed.begin)
        run_claim(thread, claimed);
    return tiles;
}

/* ---- Workers ---- */

/* Returns the number of threads in a job in which this worker has been given a share. */
static uint32_t await_share(thread_slot *slot) {
    int64_t idle_since = 0;
    for (unsigned spins = 1;; spins++) {
        share given = unpack(atomic_load_explicit(&slot->share, memory_order_relaxed));
        if (given.begin != given.end)
            return given.last_thread + 1;
        rl_spin_hint();
        if (spins % SPINS_PER_CLOCK_READ)
            continue;
        int64_t now = rl_nanoseconds();
        idle_since = idle_since ? idle_since : now;
        if (now - idle_since < WORKER_YIELDS_AFTER)
            continue;
        bool in_call = atomic_load_explicit(&pool.taken, memory_order_relaxed);
        if (now - idle_since < (in_call ? WORKER_SLEEPS_IN_CALL : WORKER_SLEEPS_AFTER_CALL)) {
            rl_yield();
            continue;
        }
        /* A share that arrives just now is stolen by the others, and the next job wakes us. */
        atomic_store(&slot->asleep, 1);
        while (atomic_load(&slot->asleep))
            rl_wait(&slot->asleep, 1, 0);
        idle_since = 0;
    }
}

static void *work(void *argument) {
    uint32_t thread = (uint32_t)(uintptr_t)argument;
    rl_set_float_mode(RL_DEFAULT_FLOAT_MODE);
    for (;;) {
        uint32_t threads = await_share(&pool.slots[thread]);
        for (uint32_t step = 0; step < threads; step++) {
            uint32_t tiles = drain(thread, (thread + step) % threads);
            if (tiles == 0)
                continue;
            atomic_fetch_add(&pool.finished, tiles);
            if (atomic_load(&pool.caller_asleep))
                rl_wake(&pool.finished);
        }
    }
    return NULL;
}

/* ---- The caller ---- */

bool rl_pool_take(void) {
    unsigned generation = rl_fork_generation();
    unsigned holder = atomic_load_explicit(&pool.taken, memory_order_relaxed);
    if (holder == generation + 1 ||
        !atomic_compare_exchange_strong(&pool.taken, &holder, generation + 1))
        return false;
    if (pool.generation != generation) {
        pool.generation = generation;
        pool.workers = 0;
        atomic_store(&pool.caller_asleep, 0);
        memset(pool.slots, 0, sizeof pool.slots);
    }
    return true;
}

void rl_pool_give_back(void) {
    atomic_store_explicit(&pool.taken, 0, memory_order_release);
}

static void await_workers(unsigned target) {
    int64_t waiting_since = 0;
    for (unsigned spins = 1;; spins++) {
        if (atomic_load_explicit(&pool.finished, memory_order_acquire) == target)
            return;
        rl_spin_hint();
        if (spins % SPINS_PER_CLOCK_READ)
            continue;
        int64_t now = rl_nanoseconds();
        waiting_since = waiting_since ? waiting_since : now;
        if (now - waiting_since > CALLER_SLEEPS_AFTER)
            break;
    }
    /* A worker may have lost its CPU in the middle of a claim. Sleeping offers it this one. */
    atomic_store(&pool.caller_asleep, 1);
    for (unsigned finished; (finished = atomic_load(&pool.finished)) != target;)
        rl_wait(&pool.finished, finished, 0);
    atomic_store(&pool.caller_asleep, 0);
}

static int32_t take_failure(uint32_t threads) {
    unsigned failed_at = atomic_load_explicit(&pool.failed_at, memory_order_relaxed);
    int32_t status = RL_KERNEL_OK;
    for (uint32_t thread = 0; failed_at <= MAX_TILES && thread < threads; thread++) {
        thread_slot *slot = &pool.slots[thread];
        if (slot->status != RL_KERNEL_OK && slot->failed_at == failed_at) {
            status = slot->status;
            memcpy(pool.job.scratch, slot->details, sizeof slot->details);
        }
        slot->status = RL_KERNEL_OK;
    }
    return status;
}

static int32_t share_and_run(uint32_t tiles, uint32_t threads) {
    uint32_t grain = pool.job.grain < tiles ? (uint32_t)pool.job.grain : tiles;
    unsigned target = atomic_load_explicit(&pool.finished, memory_order_relaxed) + tiles;
    atomic_store_explicit(&pool.failed_at, MAX_TILES + 1, memory_order_relaxed);
    for (uint32_t thread = 0, begin = 0; thread < threads; thread++) {
        /* Rounding up gives any odd tile to the caller, who starts first. */
        uint32_t end = (uint32_t)(((uint64_t)tiles * (thread + 1) + threads - 1) / threads);
        atomic_store_explicit(&pool.slots[thread].grain, grain, memory_order_relaxed);
        atomic_store_explicit(&pool.slots[thread].share, pack((share){begin, end, threads - 1}),
                              memory_order_release);
        begin = end;
    }
    for (uint32_t thread = 1; thread < threads; thread++) {
        atomic_uint *asleep = &pool.slots[thread].asleep;
        if (atomic_load_explicit(asleep, memory_order_relaxed)) {
            atomic_store(asleep, 0);
            rl_wake(asleep);
        }
    }
    for (uint32_t owner = 0; owner < threads; owner++)
        target -= drain(0, owner);
    await_workers(target);
    return take_failure(threads);
}

int32_t rl_pool_run(const rl_job *job, uint32_t threads) {
    int64_t worthwhile = (job->end - job->begin - 1) / job->grain + 1;
    threads = worthwhile < threads ? (uint32_t)worthwhile : threads;
    while (pool.workers + 1 < threads) {
        if (rl_start_thread(work, (void *)(uintptr_t)(pool.workers + 1)))
            pool.workers++;
        else
            threads = pool.workers + 1;
    }
    pool.job = *job;
    int32_t status = RL_KERNEL_OK;
    for (int64_t left = job->end - job->begin; left > 0 && status == RL_KERNEL_OK;
         left -= MAX_TILES) {
        pool.first_tile = job->end - left;
        status = share_and_run(left < MAX_TILES ? (uint32_t)left : MAX_TILES, threads);
    }
    return status;
}
