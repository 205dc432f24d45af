/* Preloaded into a server: adds the microseconds in the file $CLOCK_SHIFT to its wall clock. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

static const volatile int64_t *shift;

__attribute__((constructor)) static void map_shift(void) {
  shift = mmap(NULL, sizeof *shift, PROT_READ, MAP_SHARED, open(getenv("CLOCK_SHIFT"), O_RDONLY), 0);
}

static int64_t microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * INT64_C(1000000) + now.tv_nsec / 1000 + (shift ? *shift : 0);
}

int gettimeofday(struct timeval *restrict out, void *restrict zone) {
  int64_t now = microseconds();
  out->tv_sec = now / 1000000;
  out->tv_usec = now % 1000000;
  return 0;
}

time_t time(time_t *out) {
  time_t now = microseconds() / 1000000;
  if (out) *out = now;
  return now;
}
