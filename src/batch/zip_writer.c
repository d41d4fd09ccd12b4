#include "batch/zip_writer.h"

#include <time.h>

#include "base/number.h"
#include "format/zip_format.h"

#define CHUNK_SIZE MIB

enum {
    VERSION_PLAIN = 10,
    VERSION_ZIP64 = 45,
    EARLIEST_DOS_TIME = 315532800, /* 1980 */
};

struct __attribute__((packed)) time_extra {
    uint16_t tag;
    uint16_t size;
    uint8_t has_mtime;
    uint32_t mtime;
};

/* The local header's has no offset. */
struct __attribute__((packed)) zip64_extra {
    uint16_t tag;
    uint16_t size;
    uint64_t sizes[2];
    uint64_t offset;
};

#define LOCAL_ZIP64_SIZE offsetof(struct zip64_extra, offset)

size_t zip_frame_size(size_t name_size, uint64_t size)
{
    return sizeof(struct zip_local) + name_size + sizeof(struct time_extra) +
           (size >= UINT32_MAX ? LOCAL_ZIP64_SIZE : 0);
}

static struct zip_member describe(const struct tar_member *member, uint32_t crc, size_t zip64_size)
{
    time_t seconds = MIN(MAX(member->mtime, EARLIEST_DOS_TIME), UINT32_MAX);
    struct tm time;
    gmtime_r(&seconds, &time);
    uint32_t size = zip64_size > 0 ? UINT32_MAX : (uint32_t)member->size;
    return (struct zip_member){
        .version_needed = zip64_size > 0 ? VERSION_ZIP64 : VERSION_PLAIN,
        .flags = slice_is_utf8(member->name) ? ZIP_FLAG_UTF8 : 0,
        .time = (uint16_t)(time.tm_hour << 11 | time.tm_min << 5 | time.tm_sec / 2),
        .date = (uint16_t)((time.tm_year - 80) << 9 | (time.tm_mon + 1) << 5 | time.tm_mday),
        .crc = crc,
        .compressed_size = size,
        .size = size,
        .name_size = (uint16_t)member->name.size,
        .extra_size = (uint16_t)(sizeof(struct time_extra) + zip64_size),
    };
}

static void write_name_and_extras(char *out, const struct tar_member *member, uint64_t offset,
                                  size_t zip64_size)
{
    struct zip64_extra wide = {
        ZIP_EXTRA_ZIP64, (uint16_t)(zip64_size - 4), {member->size, member->size}, offset};
    struct time_extra time = {ZIP_EXTRA_TIME, sizeof(time) - 4, 1,
                              (uint32_t)MIN(MAX(member->mtime, 0), UINT32_MAX)};
    out = mempcpy(out, member->name.data, member->name.size);
    out = mempcpy(out, &wide, zip64_size);
    memcpy(out, &time, sizeof(time));
}

static int write_local(struct zip_writer *writer, const struct plan *plan, uint32_t crc, char *out,
                       struct error *error)
{
    struct tar_member member = plan_member(plan, &plan->entries[writer->next_member++]);
    size_t zip64_size = member.size >= UINT32_MAX ? LOCAL_ZIP64_SIZE : 0;
    struct zip_local header = {ZIP_LOCAL_MAGIC, describe(&member, crc, zip64_size)};
    write_name_and_extras(mempcpy(out, &header, sizeof(header)), &member, 0, zip64_size);
    return buffer_append(&writer->crcs, &crc, sizeof(crc)) < 0 ? error_no_memory(error) : 0;
}

/* Replaces `chunk` with the body from `start` towards `end`. Headers are left blank. */
static int read_body(struct zip_writer *writer, const struct plan *plan, uint64_t start,
                     uint64_t end, struct buffer *chunk, struct error *error)
{
    chunk->size = 0;
    if (!buffer_extend(chunk, MIN(end - start, CHUNK_SIZE)))
        return error_no_memory(error);
    ssize_t count = plan_read(plan, chunk->data, chunk->size, start, writer->readahead, error);
    return count < 0 ? (int)count : 0;
}

/* A member larger than a chunk is read twice: for its header's CRC now, and for its data later. */
static int write_large_header(struct zip_writer *writer, const struct plan *plan,
                              struct buffer *chunk, struct error *error)
{
    const struct plan_entry *entry = &plan->entries[writer->next_member];
    uint64_t end = plan_entry_start(plan, writer->next_member + 1);
    uint32_t crc = 0;
    for (uint64_t offset = entry->stream_offset + entry->frame_size; offset < end;
         offset += chunk->size) {
        TRY(read_body(writer, plan, offset, end, chunk, error));
        crc = codec_crc32(crc, chunk->data, chunk->size);
    }
    if (buffer_resize(chunk, entry->frame_size) < 0)
        return error_no_memory(error);
    return write_local(writer, plan, crc, chunk->data, error);
}

static int write_body(struct zip_writer *writer, const struct plan *plan, struct buffer *chunk,
                      struct error *error)
{
    uint64_t start = writer->body_offset;
    if (start < plan_entry_start(plan, writer->next_member))
        return read_body(writer, plan, start, plan_entry_start(plan, writer->next_member), chunk,
                         error);
    size_t past = writer->next_member;
    while (past < plan->count && plan_entry_start(plan, past + 1) - start <= CHUNK_SIZE)
        past++;
    if (past == writer->next_member)
        return write_large_header(writer, plan, chunk, error);

    TRY(read_body(writer, plan, start, plan_entry_start(plan, past), chunk, error));
    while (writer->next_member < past) {
        const struct plan_entry *entry = &plan->entries[writer->next_member];
        char *frame = chunk->data + (entry->stream_offset - start);
        uint32_t crc = codec_crc32(0, frame + entry->frame_size, plan_payload_size(entry));
        TRY(write_local(writer, plan, crc, frame, error));
    }
    return 0;
}

static int write_directory(struct zip_writer *writer, const struct plan *plan, struct buffer *chunk)
{
    for (; writer->next_listed < plan->count && chunk->size < CHUNK_SIZE; writer->next_listed++) {
        const struct plan_entry *entry = &plan->entries[writer->next_listed];
        struct tar_member member = plan_member(plan, entry);
        bool is_wide = MAX(member.size, entry->stream_offset) >= UINT32_MAX;
        size_t zip64_size = is_wide ? sizeof(struct zip64_extra) : 0;
        struct zip_central header = {
            .magic = ZIP_CENTRAL_MAGIC,
            .version_made_by = VERSION_ZIP64,
            .host = ZIP_HOST_UNIX,
            .member = describe(&member, ((const uint32_t *)writer->crcs.data)[writer->next_listed],
                               zip64_size),
            .attributes = (uint32_t)(S_IFREG | 0644) << 16,
            .local_offset = is_wide ? UINT32_MAX : (uint32_t)entry->stream_offset,
        };
        char *out =
            buffer_extend(chunk, sizeof(header) + member.name.size + header.member.extra_size);
        if (!out)
            return -ENOMEM;
        write_name_and_extras(mempcpy(out, &header, sizeof(header)), &member, entry->stream_offset,
                              zip64_size);
    }
    writer->directory_size += chunk->size;
    return 0;
}

static int write_end(const struct zip_writer *writer, const struct plan *plan, struct buffer *chunk)
{
    uint64_t directory_end = plan->body_end + writer->directory_size;
    if (plan->count >= UINT16_MAX || directory_end >= UINT32_MAX) {
        struct zip64_end wide = {
            .magic = ZIP64_END_MAGIC,
            .size_of_rest = sizeof(wide) - offsetof(struct zip64_end, version_made_by),
            .version_made_by = VERSION_ZIP64,
            .version_needed = VERSION_ZIP64,
            .count_on_disk = plan->count,
            .count = plan->count,
            .directory_size = writer->directory_size,
            .directory_offset = plan->body_end,
        };
        struct zip64_locator locator = {
            .magic = ZIP64_LOCATOR_MAGIC, .end_offset = directory_end, .disk_count = 1};
        TRY(buffer_append(chunk, &wide, sizeof(wide)));
        TRY(buffer_append(chunk, &locator, sizeof(locator)));
    }
    struct zip_end end = {
        .magic = ZIP_END_MAGIC,
        .count_on_disk = (uint16_t)MIN(plan->count, UINT16_MAX),
        .count = (uint16_t)MIN(plan->count, UINT16_MAX),
        .directory_size = (uint32_t)MIN(writer->directory_size, UINT32_MAX),
        .directory_offset = (uint32_t)MIN(plan->body_end, UINT32_MAX),
    };
    return buffer_append(chunk, &end, sizeof(end));
}

int zip_writer_next(struct zip_writer *writer, const struct plan *plan, struct buffer *chunk,
                    bool *ended, struct error *error)
{
    if (writer->body_offset < plan->body_end) {
        TRY(write_body(writer, plan, chunk, error));
        writer->body_offset += chunk->size;
        return 0;
    }
    *ended = writer->next_listed == plan->count;
    int result = *ended ? write_end(writer, plan, chunk) : write_directory(writer, plan, chunk);
    return result < 0 ? error_no_memory(error) : 0;
}

void zip_writer_release(struct zip_writer *writer)
{
    buffer_release(&writer->crcs);
}
