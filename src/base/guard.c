#include "base/guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

struct escape {
    sigjmp_buf point;
    sigset_t mask_at_error;
};

static _Thread_local struct escape *volatile escape;
static struct sigaction previous_action;
static unsigned holders;

static void on_bus_error(int number, siginfo_t *details, void *context)
{
    bool is_a_fault = details->si_code > 0;
    /* In this order, since a thread's first use of a library's thread-local may allocate. */
    if (is_a_fault && escape) {
        escape->mask_at_error = ((const ucontext_t *)context)->uc_sigmask;
        siglongjmp(escape->point, 1);
    }
    if (previous_action.sa_handler == SIG_IGN && !is_a_fault)
        return;
    if (previous_action.sa_handler == SIG_IGN || previous_action.sa_handler == SIG_DFL) {
        signal(number, SIG_DFL);
        raise(number);
    } else if (previous_action.sa_flags & SA_SIGINFO) {
        previous_action.sa_sigaction(number, details, context);
    } else {
        previous_action.sa_handler(number);
    }
}

/* It looks each time, since a fork can leave `holders` too high. */
void guard_hold(void)
{
    holders++;
    struct sigaction found;
    sigaction(SIGBUS, NULL, &found);
    if (found.sa_sigaction == on_bus_error)
        return;
    previous_action = found;
    struct sigaction ours = {.sa_sigaction = on_bus_error,
                             .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    sigaction(SIGBUS, &ours, NULL);
}

void guard_let_go(void)
{
    struct sigaction found;
    if (--holders == 0 && sigaction(SIGBUS, &previous_action, &found) == 0 &&
        found.sa_sigaction != on_bus_error)
        sigaction(SIGBUS, &found, NULL);
}

bool guard_run_held(void (*work)(void *context), void *context)
{
    struct escape here;
    if (sigsetjmp(here.point, 0) != 0) {
        /* Restoring the mask here spares sigsetjmp a system call on every run. */
        pthread_sigmask(SIG_SETMASK, &escape->mask_at_error, NULL);
        escape = NULL;
        return false;
    }
    escape = &here;
    work(context);
    escape = NULL;
    return true;
}

bool guard_run(void (*work)(void *context), void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, guard_hold);
    return guard_run_held(work, context);
}
