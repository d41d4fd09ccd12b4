#include "base/guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

static _Thread_local sigjmp_buf *volatile escape;
static struct sigaction previous_action;

static _Thread_local sigset_t mask_at_error;

static void on_bus_error(int signal_number, siginfo_t *details, void *context)
{
    (void)details;
    if (escape) {
        mask_at_error = ((const ucontext_t *)context)->uc_sigmask;
        siglongjmp(*escape, 1);
    }
    sigaction(signal_number, &previous_action, NULL);
    raise(signal_number);
}

static void install_handler(void)
{
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, &action, &previous_action);
}

bool guard_run(void (*work)(void *context), void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);

    sigjmp_buf here;
    if (sigsetjmp(here, 0) != 0) {
        /* Restoring the mask here spares sigsetjmp a system call on every run. */
        pthread_sigmask(SIG_SETMASK, &mask_at_error, NULL);
        escape = NULL;
        return false;
    }
    escape = &here;
    work(context);
    escape = NULL;
    return true;
}
