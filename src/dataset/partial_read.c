#include "dataset/partial_read.h"

#include "base/cancel.h"
#include "base/hash.h"
#include "base/number.h"
#include "base/out_range.h"
#include "dataset/verified_files.h"

#define SMALLEST_CHUNK (64 * KIB)
#define MOST_CHUNKS MIB
/* Blocks up to this size come from the heap. Larger ones are mapped afresh, which costs more than
 * reading a local file twice. */
#define HEAP_BLOCK (512 * KIB)

/* Beside 0 and a negative errno. */
enum {
    MISMATCH = 1
};

struct checked_read {
    struct dataset *dataset;
    struct file_piece piece;
    struct verified_file *record;
    struct error *error;
};

static uint64_t chunk_size(const struct index_node *file)
{
    return round_up(file->size / MOST_CHUNKS + 1, SMALLEST_CHUNK);
}

/* The whole chunks that the piece touches, with no destination. */
static struct file_piece widen_to_chunks(struct file_piece piece)
{
    uint64_t chunk = chunk_size(piece.file);
    uint64_t start = piece.offset / chunk * chunk;
    uint64_t end = MIN(round_up(piece.offset + piece.size, chunk), piece.file->size);
    struct read_hint read_hint = {MIN(piece.read_hint.start, start), MAX(piece.read_hint.end, end),
                                  piece.read_hint.ahead};
    return (struct file_piece){piece.file, read_hint, start, end - start, NULL};
}

static struct out_range range_of(struct file_piece piece)
{
    return (struct out_range){piece.destination, piece.offset, piece.offset + piece.size};
}

static int read_content(const struct checked_read *check)
{
    const struct index_node *file = check->piece.file;
    char *content = check->record->data;
    TRY(ranges_run(check->dataset, RANGES_READ, whole_file(file, content), check->error));
    return hash_bytes(content, file->size) == dataset_checksum(check->dataset, file) ? 0 : MISMATCH;
}

/* The piece is copied out on the way. */
static int hash_chunks(const struct checked_read *check)
{
    const struct index_node *file = check->piece.file;
    uint64_t chunk = chunk_size(file);
    uint64_t step = MIN(round_up(HEAP_BLOCK, chunk), file->size);
    AUTO(free) char *data = malloc(step);
    AUTO(hash_stream_free) struct hash_stream *whole = hash_stream_create();
    if (!data || !whole)
        return error_no_memory(check->error);

    uint64_t *hashes = check->record->data;
    struct out_range wanted = range_of(check->piece);
    for (uint64_t offset = 0; offset < file->size; offset += step) {
        size_t size = MIN(step, file->size - offset);
        struct file_piece next = {file, read_hint_of_pass(file), offset, size, data};
        TRY(cancel_is_requested() ? error_set(check->error, -EINTR, "interrupted")
                                  : ranges_run(check->dataset, RANGES_READ, next, check->error));
        hash_stream_add(whole, data, size);
        for (size_t done = 0; done < size; done += chunk)
            *hashes++ = hash_bytes(data + done, MIN(chunk, size - done));
        out_range_put(&wanted, offset, data, size);
    }
    return hash_stream_value(whole) == dataset_checksum(check->dataset, file) ? 0 : MISMATCH;
}

/* Chunks that the piece holds whole are read straight into it, and the two at its ends aside. */
static int read_chunks(const struct checked_read *check)
{
    struct file_piece span = widen_to_chunks(check->piece);
    struct out_range wanted = range_of(check->piece);
    uint64_t chunk = chunk_size(span.file);
    uint64_t end = span.offset + span.size;
    uint64_t inner_start = MIN(round_up(wanted.start, chunk), end);
    uint64_t inner_end = wanted.end == end ? end : MAX(wanted.end / chunk * chunk, inner_start);
    AUTO(free) char *ends = malloc(2 * chunk);
    if (!ends)
        return error_no_memory(check->error);
    const struct out_range runs[] = {
        {ends, span.offset, inner_start},
        {out_range_overlap(&wanted, inner_start, inner_end - inner_start).data, inner_start,
         inner_end},
        {ends + chunk, inner_end, end},
    };

    struct range_list list;
    ranges_start(&list, check->dataset, RANGES_READ, check->error);
    for (const struct out_range *run = runs; run < runs + COUNT_OF(runs); run++) {
        struct file_piece next = {span.file, span.read_hint, run->start, run->end - run->start,
                                  run->data};
        next.read_hint.ahead = run->end == end ? span.read_hint.ahead : 0;
        TRY(ranges_add(&list, next));
    }
    TRY(ranges_flush(&list));

    const uint64_t *hashes = check->record->data;
    for (const struct out_range *run = runs; run < runs + COUNT_OF(runs); run++) {
        for (uint64_t at = run->start; at < run->end; at += chunk) {
            if (hash_bytes(run->data + (at - run->start), MIN(chunk, end - at)) !=
                hashes[at / chunk])
                return MISMATCH;
        }
    }
    out_range_put(&wanted, runs[0].start, runs[0].data, runs[0].end - runs[0].start);
    out_range_put(&wanted, runs[2].start, runs[2].data, runs[2].end - runs[2].start);
    return 0;
}

static int evict(const struct checked_read *check, struct file_piece span)
{
    struct range_list list;
    ranges_start(&list, check->dataset, RANGES_EVICT, check->error);
    for (uint64_t done = 0; done < span.size; done += READER_LARGEST_EVICTION) {
        size_t size = MIN(span.size - done, READER_LARGEST_EVICTION);
        TRY(ranges_add(
            &list, (struct file_piece){span.file, span.read_hint, span.offset + done, size, NULL}));
    }
    return ranges_flush(&list);
}

/* `span` is what `read` takes of the file. */
static int try_twice(const struct checked_read *check,
                     int (*read)(const struct checked_read *check), struct file_piece span)
{
    int result = read(check);
    if (result == MISMATCH) {
        TRY(evict(check, span));
        result = read(check);
    }
    return result == MISMATCH ? dataset_report_damage(check->dataset, span.file, check->error)
                              : result;
}

static int read_with_record(const struct checked_read *check)
{
    const struct verified_file *record = check->record;
    const struct index_node *file = check->piece.file;
    TRY(dataset_recall_damage(check->dataset, file, check->error));
    if (record->kind == VERIFIED_HASHES)
        return record->is_filled ? try_twice(check, read_chunks, widen_to_chunks(check->piece))
                                 : try_twice(check, hash_chunks, whole_file(file, NULL));
    if (!record->is_filled)
        TRY(try_twice(check, read_content, whole_file(file, NULL)));
    memcpy(check->piece.destination, (char *)record->data + check->piece.offset, check->piece.size);
    return 0;
}

/* Only a reader at the front gets content, so that a full budget cannot make every piece of a file
 * read all of it. */
static bool wants_content(const struct dataset *dataset, struct file_piece piece)
{
    const struct index_node *file = piece.file;
    bool is_cheap_to_reread = reader_is_local(dataset->reader) &&
                              index_object(dataset->index, file->object)->codec == CODEC_NONE;
    return piece.offset == 0 && piece.read_hint.end == file->size &&
           (file->size <= HEAP_BLOCK || !is_cheap_to_reread);
}

int partial_read(struct dataset *dataset, struct file_piece piece, struct error *error)
{
    const struct index_node *file = piece.file;
    uint64_t chunk = chunk_size(file);
    const uint64_t sizes[VERIFIED_KIND_COUNT] = {
        [VERIFIED_CONTENT] = wants_content(dataset, piece) ? file->size : 0,
        [VERIFIED_HASHES] = round_up(file->size, chunk) / chunk * sizeof(uint64_t),
    };
    struct checked_read check = {dataset, piece, NULL, error};
    int result = verified_files_acquire(dataset->verified, file->inode, sizes, &check.record);
    if (result < 0)
        return error_system(error, result, "checking a part of a file");

    result = read_with_record(&check);
    bool is_spent =
        check.record->kind == VERIFIED_CONTENT && piece.offset + piece.size == file->size;
    verified_files_release(dataset->verified, check.record,
                           !is_spent && (result == 0 || check.record->is_filled));
    return result;
}

struct file_piece partial_read_hint(struct dataset *dataset, struct file_piece piece)
{
    if (verified_files_has_content(dataset->verified, piece.file->inode))
        return (struct file_piece){piece.file, {0}, 0, 0, NULL};
    return piece.file->size <= HEAP_BLOCK ? whole_file(piece.file, NULL) : widen_to_chunks(piece);
}
