#include <batchfs/control.h>
#include <time.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "cli/client.h"
#include "cli/command.h"
#include "dataset/versions.h"

struct request {
    int control;
    int result;
    struct batchfs_refresh outcome;
};

static void *send_request(void *context)
{
    struct request *request = context;
    request->result = ioctl(request->control, BATCHFS_REFRESH, &request->outcome) < 0 ? -errno : 0;
    return NULL;
}

/* The daemon does the work, so all there is to show is the time. */
static int await_request(struct request *request)
{
    pthread_t thread;
    TRY(thread_start(&thread, send_request, request));
    int64_t started = clock_ms();
    do
        log_progress("refreshing: %" PRId64 " s", (clock_ms() - started) / 1000);
    while (pthread_timedjoin_np(thread, NULL, &(struct timespec){.tv_sec = time(NULL) + 1}) != 0);
    log_progress_end();
    return request->result;
}

static int run_refresh(const struct arguments *arguments, struct error *error)
{
    const char *mountpoint = arguments->operands[0];
    AUTO(close) int control = client_open_control(mountpoint, error);
    TRY(control);
    struct request request = {.control = control};
    int result = await_request(&request);
    if (result < 0)
        return error_system(error, result, "%s", mountpoint);
    const struct batchfs_refresh *outcome = &request.outcome;
    if (outcome->error != 0)
        return error_set(error, -EIO, "%s", outcome->failure.message);
    printf("version %" PRIu32 " " VERSION_ID_FORMAT "\n", outcome->version, outcome->id);
    if (outcome->is_published)
        log_line("%s: " PUBLISHED_NOTICE, mountpoint);
    return 0;
}

const struct command refresh_command = {
    .name = "refresh",
    .usage = "MOUNTPOINT",
    .summary = "Index again, and move a live mount to the new version.",
    .details = "Open files and running batches finish on their own version.\n",
    .fewest_operands = 1,
    .most_operands = 1,
    .run = run_refresh,
};
