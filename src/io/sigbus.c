#include "io/sigbus.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

struct recovery_point {
    sigjmp_buf point;
    sigset_t mask_at_error;
};

static _Thread_local struct recovery_point *volatile recovery;
static struct sigaction previous_action;
static unsigned holders;
/* The host set a handler while ours was in place, so that one may pass signals on to ours. */
static bool is_displaced;

/* As the kernel would have, had ours not been in place. */
static void call_previous(int number, siginfo_t *details, void *context)
{
    struct sigaction action = previous_action;
    if ((unsigned)action.sa_flags & SA_RESETHAND)
        previous_action.sa_handler = SIG_DFL;
    if (action.sa_flags & SA_SIGINFO)
        action.sa_sigaction(number, details, context);
    else
        action.sa_handler(number);
}

static void on_bus_error(int number, siginfo_t *details, void *context)
{
    bool is_a_fault = details->si_code > 0;
    /* In this order, since a thread's first use of a library's thread-local may allocate. */
    if (is_a_fault && recovery) {
        recovery->mask_at_error = ((const ucontext_t *)context)->uc_sigmask;
        siglongjmp(recovery->point, 1);
    }
    if (previous_action.sa_handler == SIG_IGN && !is_a_fault)
        return;
    if (previous_action.sa_handler == SIG_IGN || previous_action.sa_handler == SIG_DFL) {
        signal(number, SIG_DFL);
        raise(number);
    } else {
        call_previous(number, details, context);
    }
}

bool sigbus_hold(void)
{
    struct sigaction found;
    sigaction(SIGBUS, NULL, &found);
    if (found.sa_sigaction == on_bus_error) {
        is_displaced = false;
    } else if (is_displaced || holders > 0) {
        /* Ours on top of it would make a loop of the two. */
        is_displaced = true;
        return false;
    } else {
        previous_action = found;
        struct sigaction ours = {.sa_sigaction = on_bus_error,
                                 .sa_mask = found.sa_mask,
                                 .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
        sigaction(SIGBUS, &ours, NULL);
    }
    holders++;
    return true;
}

void sigbus_release(void)
{
    struct sigaction found;
    if (--holders == 0 && sigaction(SIGBUS, &previous_action, &found) == 0 &&
        found.sa_sigaction != on_bus_error) {
        sigaction(SIGBUS, &found, NULL);
        is_displaced = true;
    }
}

void sigbus_after_fork(void)
{
    while (holders > 0)
        sigbus_release();
}

static void hold_permanently(void)
{
    sigbus_hold();
}

bool sigbus_run_held(void (*work)(void *context), void *context)
{
    struct recovery_point here;
    if (sigsetjmp(here.point, 0) != 0) {
        /* Restoring the mask here spares sigsetjmp a system call on every run. */
        pthread_sigmask(SIG_SETMASK, &recovery->mask_at_error, NULL);
        recovery = NULL;
        return false;
    }
    recovery = &here;
    work(context);
    recovery = NULL;
    return true;
}

bool sigbus_run(void (*work)(void *context), void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hold_permanently);
    return sigbus_run_held(work, context);
}
