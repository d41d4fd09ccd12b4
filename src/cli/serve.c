#include <signal.h>

#include "base/lock.h"
#include "base/log.h"
#include "catalog/versions.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "server/server.h"

/* Only the main thread changes the dataset, so it alone may look without the mutex. */
struct served_dataset {
    pthread_mutex_t mutex;
    struct dataset *dataset;
};

static void cleanup_served_dataset(struct served_dataset *served)
{
    cleanup_dataset_unref(&served->dataset);
}

static struct dataset *current_dataset(void *context)
{
    struct served_dataset *served = context;
    LOCKED(&served->mutex);
    return dataset_ref(served->dataset);
}

static void replace(struct served_dataset *served, struct dataset *dataset)
{
    pthread_mutex_lock(&served->mutex);
    struct dataset *old = served->dataset;
    served->dataset = dataset;
    pthread_mutex_unlock(&served->mutex);
    old->reader->operations->retire(old->reader);
    dataset_unref(old);
}

static void refresh(struct served_dataset *served)
{
    struct error error;
    struct dataset *renewed;
    if (versions_renew(served->dataset, &renewed, &error) < 0) {
        log_line("refresh failed, and nothing has changed: %s", error.message);
        return;
    }
    if (renewed)
        replace(served, renewed);
    log_line("refreshed: version %" PRIu32 " " VERSION_ID_FORMAT, served->dataset->version.number,
             index_header(served->dataset->index)->id);
}

static void block_signal(sigset_t *blocked, int signal_number)
{
    sigaddset(blocked, signal_number);
    pthread_sigmask(SIG_BLOCK, blocked, NULL);
}

static int run_serve(const struct arguments *arguments, struct error *error)
{
    const struct source_set_options *options = &arguments->options.source_set;
    sigset_t blocked;
    sigemptyset(&blocked);
    block_signal(&blocked, SIGHUP);
    signal(SIGPIPE, SIG_IGN);

    AUTO(source_set_close) struct source_set *source_set = NULL;
    AUTO(served_dataset) struct served_dataset served = {.mutex = PTHREAD_MUTEX_INITIALIZER};
    AUTO(server_free) struct server *server = NULL;
    TRY(server_open(&options->cluster, arguments->options.mount.user_memory, &server, error));
    TRY(source_set_open(arguments->operands[0], options, &source_set, error));
    TRY(source_set_expect_serving(source_set, error));
    TRY(daemon_open_dataset(source_set, &served.dataset, error));

    /* Until now these ended the process at once, so that indexing could be stopped. */
    block_signal(&blocked, SIGINT);
    block_signal(&blocked, SIGTERM);
    TRY(server_start(server, current_dataset, &served, error));
    log_line("listening on %s", server_address(server));
    while (TEMP_FAILURE_RETRY(sigwaitinfo(&blocked, NULL)) == SIGHUP)
        refresh(&served);
    return 0;
}

static int check_serve(const struct arguments *arguments, struct error *error)
{
    if (!arguments->options.source_set.cluster.listen)
        return error_set(error, -EINVAL, "serve: needs -o listen=ADDR:PORT");
    return 0;
}

const struct command serve_command = {
    .name = "serve",
    .usage = "SOURCE -o listen=ADDR:PORT[,OPTIONS]",
    .summary = "Serve batches and the cache over HTTP, with no mount.",
    .details = "It stays in the foreground until SIGTERM or SIGINT. SIGHUP refreshes it.\n",
    .required_operands = 1,
    .flags = FLAG_OPTIONS,
    .option_use = FOR_SERVE,
    .check = check_serve,
    .run = run_serve,
};
