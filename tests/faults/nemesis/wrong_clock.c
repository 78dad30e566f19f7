/* Preloaded, this shifts a process's wall clock by CLOCK_SKEW_SECONDS. libfaketime will not do: it
 * leaves cnd_timedwait alone, so librdkafka would wait by the true clock for a false deadline. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/time.h>
#include <threads.h>
#include <time.h>

static long skew;
static int (*true_clock_gettime)(clockid_t, struct timespec *);
static int (*true_cnd_timedwait)(cnd_t *, mtx_t *, const struct timespec *);

__attribute__((constructor)) static void set_up(void) {
    skew = atol(getenv("CLOCK_SKEW_SECONDS"));
    true_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    true_cnd_timedwait = dlsym(RTLD_NEXT, "cnd_timedwait");
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = true_clock_gettime(clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += skew;
    return result;
}

int gettimeofday(struct timeval *now, void *zone) {
    struct timespec exact;
    int result = clock_gettime(CLOCK_REALTIME, &exact);
    *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return result;
}

int cnd_timedwait(cnd_t *condition, mtx_t *mutex, const struct timespec *deadline) {
    return true_cnd_timedwait(condition, mutex, &(struct timespec){deadline->tv_sec - skew, deadline->tv_nsec});
}
