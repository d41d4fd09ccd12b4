#include <stdio.h>

#include "backend/s3.h"
#include "backend/xml.h"
#include "base/number.h"
#include "httpc/url.h"

#define SMALLEST_PART (16 * MIB)

enum {
    MOST_PARTS = 10000,
    ID_CAPACITY = 2048,
    ABANDON_TIMEOUT_MS = 2000,
};

struct s3_upload {
    struct executor *executor;
    struct endpoint *endpoint;
    char *path;
    uint64_t size;
    uint64_t part_size;
    uint64_t written;
    struct buffer part;
    unsigned part_count;
    struct buffer id_query; /* empty until the first part, and once it is finished */
    struct buffer receipt;  /* the parts so far, as the last request lists them */
};

static int send_request(struct executor *executor, struct request *request, struct error *error)
{
    if (request_run(executor, request) == -ENOSYS && request->header) {
        request_release(request);
        request->header = NULL;
        request_run(executor, request);
    }
    if (request->result == 0)
        return 0;
    return error_set(error, request->result, "writing %s: %s", request->path,
                     request_cause(request));
}

int s3_put(struct executor *executor, struct endpoint *endpoint, const char *path,
           struct slice content, const char *condition, struct error *error)
{
    AUTO(request_release)
    struct request request = {
        .endpoint = endpoint, .path = path, .method = "PUT", .header = condition, .body = content};
    return send_request(executor, &request, error);
}

int s3_delete(struct executor *executor, struct endpoint *endpoint, const char *path,
              struct error *error)
{
    AUTO(request_release)
    struct request request = {.endpoint = endpoint, .path = path, .method = "DELETE"};
    if (request_run(executor, &request) == 0 || request.result == -ENOENT)
        return 0;
    return error_set(error, request.result, "deleting %s: %s", path, request_cause(&request));
}

int s3_upload_create(struct executor *executor, struct endpoint *endpoint, const char *path,
                     uint64_t size, struct s3_upload **upload, struct error *error)
{
    AUTO(free) char *own_path = strdup(path);
    *upload = own_path ? malloc(sizeof(**upload)) : NULL;
    if (!*upload)
        return error_no_memory(error);
    **upload = (struct s3_upload){
        .executor = executor,
        .endpoint = endpoint,
        .path = TAKE(own_path),
        .size = size,
        .part_size = MAX(SMALLEST_PART, round_up(size / MOST_PARTS + 1, MIB)),
    };
    return 0;
}

static struct request request_for(const struct s3_upload *upload, const char *method,
                                  const char *query)
{
    return (struct request){
        .endpoint = upload->endpoint, .path = upload->path, .method = method, .query = query};
}

void s3_upload_free(struct s3_upload *upload)
{
    if (upload->id_query.size > 0) {
        AUTO(request_release)
        struct request request = request_for(upload, "DELETE", upload->id_query.data);
        request.timeout_ms = ABANDON_TIMEOUT_MS;
        request_run(upload->executor, &request);
    }
    buffer_release(&upload->part);
    buffer_release(&upload->id_query);
    buffer_release(&upload->receipt);
    free(upload->path);
    free(upload);
}

static int begin_parts(struct s3_upload *upload, struct error *error)
{
    AUTO(request_release) struct request request = request_for(upload, "POST", "uploads=");
    TRY(send_request(upload->executor, &request, error));
    char id[ID_CAPACITY];
    xml_find(buffer_slice(&request.reply), "UploadId", id, sizeof(id));
    if (!*id)
        return error_set(error, -EIO, "writing %s: the server gives no upload id", upload->path);
    struct buffer *query = &upload->id_query;
    if (buffer_append_string(query, "uploadId=") < 0 || url_append_encoded(query, id, false) < 0 ||
        url_finish(query, NULL) < 0 ||
        buffer_append_string(&upload->receipt, "<CompleteMultipartUpload>") < 0) {
        buffer_release(query);
        return error_no_memory(error);
    }
    return 0;
}

static int send_part(struct s3_upload *upload, struct error *error)
{
    if (upload->part_count++ == 0)
        TRY(begin_parts(upload, error));
    AUTO(free) char *query = NULL;
    if (asprintf(&query, "partNumber=%u&%s", upload->part_count, upload->id_query.data) < 0)
        return error_no_memory(error);
    AUTO(request_release) struct request request = request_for(upload, "PUT", query);
    request.body = buffer_slice(&upload->part);
    TRY(send_request(upload->executor, &request, error));
    upload->part.size = 0;

    char entry[TAG_CAPACITY + 80];
    snprintf(entry, sizeof(entry), "<Part><PartNumber>%u</PartNumber><ETag>\"%s\"</ETag></Part>",
             upload->part_count, request.found.tag);
    return buffer_append_string(&upload->receipt, entry) < 0 ? error_no_memory(error) : 0;
}

/* NULL gives zeroes. A full part goes only when more follows, so a small object is one request. */
static int append(struct s3_upload *upload, const char *data, uint64_t size, struct error *error)
{
    for (uint64_t done = 0, step; done < size; done += step) {
        if (upload->part.size == upload->part_size)
            TRY(send_part(upload, error));
        step = MIN(size - done, upload->part_size - upload->part.size);
        if ((data ? buffer_append(&upload->part, data + done, step)
                  : buffer_resize(&upload->part, upload->part.size + step)) < 0)
            return error_no_memory(error);
    }
    upload->written += size;
    return 0;
}

int s3_upload_write(struct s3_upload *upload, struct slice data, uint64_t offset,
                    struct error *error)
{
    TRY(append(upload, NULL, offset - upload->written, error));
    return append(upload, data.data, data.size, error);
}

int s3_upload_finish(struct s3_upload *upload, const char *condition, struct error *error)
{
    TRY(append(upload, NULL, upload->size - upload->written, error));
    if (upload->part_count == 0)
        return s3_put(upload->executor, upload->endpoint, upload->path, buffer_slice(&upload->part),
                      condition, error);
    TRY(send_part(upload, error));
    if (buffer_append_string(&upload->receipt, "</CompleteMultipartUpload>") < 0)
        return error_no_memory(error);
    AUTO(request_release)
    struct request request = request_for(upload, "POST", upload->id_query.data);
    request.header = condition;
    request.body = buffer_slice(&upload->receipt);
    TRY(send_request(upload->executor, &request, error));

    /* This one request can fail with status 200. */
    char proof[HEADER_CAPACITY];
    char message[HEADER_CAPACITY];
    xml_find(buffer_slice(&request.reply), "ETag", proof, sizeof(proof));
    xml_find(buffer_slice(&request.reply), "Message", message, sizeof(message));
    if (!*proof)
        return error_set(error, -EIO, "writing %s: the server did not join its parts: %s",
                         upload->path, message);
    buffer_release(&upload->id_query);
    return 0;
}
