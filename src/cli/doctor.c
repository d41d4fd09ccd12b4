#include "cli/command.h"
#include "cli/doctor/charts.h"
#include "cli/doctor/diagnosis.h"

#define DEFAULT_SECONDS 15

static int run_doctor(const struct arguments *arguments, struct error *error)
{
    const char *mountpoint = arguments->operands[0];
    double seconds = arguments->given & FLAG_SECONDS ? arguments->seconds : DEFAULT_SECONDS;
    AUTO(free) struct probes *probes = calloc(1, sizeof(*probes));
    if (!probes)
        return error_no_memory(error);
    TRY(probes_run(mountpoint, seconds, probes, error));
    charts_draw(probes, arguments->need);
    bool is_valid = diagnosis_print(probes, arguments->need);
    fflush(stdout);
    return is_valid ? 0 : error_set(error, -EIO, "%s: not every read succeeded", mountpoint);
}

const struct command doctor_command = {
    .name = "doctor",
    .usage = "MOUNTPOINT [--need RATE] [--seconds SECONDS]",
    .summary = "Measure a mount, and say what limits it.",
    .details = "It reads shuffled samples as a job would, and so fills the mount's caches. It\n"
               "copies up to 256 MiB of them to $TMPDIR or /var/tmp, and removes that.\n\n"
               "  --need RATE                the samples a second that the job takes\n"
               "  --seconds SECONDS          about how long to test, up to 3,600 (default: 15)\n",
    .required_operands = 1,
    .flags = FLAG_NEED | FLAG_SECONDS,
    .run = run_doctor,
};
