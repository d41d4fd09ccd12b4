#include "base/guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

static _Thread_local sigjmp_buf *volatile escape;
static struct sigaction previous_action;

static void on_bus_error(int signal_number)
{
    if (escape)
        siglongjmp(*escape, 1);
    sigaction(signal_number, &previous_action, NULL);
    raise(signal_number);
}

static void install_handler(void)
{
    /* SA_NODEFER leaves the signal mask alone, so sigsetjmp needs no system call to save it. */
    struct sigaction action = {.sa_handler = on_bus_error, .sa_flags = SA_NODEFER};
    sigaction(SIGBUS, &action, &previous_action);
}

bool guard_run(void (*work)(void *context), void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);

    sigjmp_buf here;
    if (sigsetjmp(here, 0) != 0) {
        escape = NULL;
        return false;
    }
    escape = &here;
    work(context);
    escape = NULL;
    return true;
}
