/* What the benchmark's clients share: the list of samples, their check and the report.
 *
 * A list holds paths, each ended by NUL. A sample of synthetic.py starts with the number in its
 * base name and ends with that number's complement. Any failure ends the program. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    BATCH_SAMPLES = 128,
    MANIFEST_SIZE = (BATCH_SAMPLES + 1) * PATH_MAX,
    TAR_BLOCK = 512,
    TAR_SIZE_FIELD = 124,
    TAR_TYPE_FIELD = 156,
};

struct sample {
    const char *path;
    uint64_t id;
};

struct tally {
    uint64_t samples;
    uint64_t bytes;
    double *latencies; /* seconds for each batch */
    size_t batches;
};

double now(void);

static inline size_t smaller(uint64_t a, uint64_t b)
{
    return (size_t)(a < b ? a : b);
}

/* What a sample takes in a tar, with its header. */
static inline uint64_t member_size(uint64_t size)
{
    return TAR_BLOCK + size + -size % TAR_BLOCK;
}

uint64_t load_u64(const char *bytes);

/* Page-aligned, zeroed and already faulted in, which keeps those faults out of the timing. */
void *allocate(size_t size);

int open_at(int directory, const char *path, int flags);
uint64_t file_size(int fd, const char *path);

struct sample sample_at(const char *path);
struct sample *load_samples(const char *list, size_t *count);
void check_sample(const struct sample *sample, uint64_t wanted_size, const char *data,
                  uint64_t size);

/* `manifest` is room for MANIFEST_SIZE bytes. */
void write_manifest(int ctl, char *manifest, const char *option, const struct sample *batch,
                    size_t count);

/* Has room for the latencies of `count` samples' batches. */
struct tally tally_for(size_t count);

/* Returns the time at which the run starts. With BENCH_TOGETHER set, so that several clients start
 * at once, it prints an empty line and reads that time from standard input. The report then ends
 * with an empty line too, and waits for the input to end. */
double begin(void);

/* Ends a batch. With BENCH_ACCELERATOR set to the number of a socket, it sends a byte there, and
 * waits for one that allows the next batch. Returns false once the accelerator has stopped. */
bool hand_over_batch(void);

/* Prints samples, bytes and seconds, and then each batch's seconds. */
void report(const struct tally *tally, double seconds);
