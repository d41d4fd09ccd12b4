#include "io/sigbus.h"

#include <signal.h>

#include "../support.h"

static volatile sig_atomic_t first_calls;
static volatile sig_atomic_t later_calls;
static volatile sig_atomic_t was_masked;
static struct sigaction displaced;

static void first_handler(int number)
{
    (void)number;
    first_calls++;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    was_masked = sigismember(&blocked, SIGUSR1);
}

static void later_handler(int number, siginfo_t *details, void *context)
{
    later_calls++;
    displaced.sa_sigaction(number, details, context);
}

static struct sigaction present_action(void)
{
    struct sigaction action;
    sigaction(SIGBUS, NULL, &action);
    return action;
}

START_TEST(handler_set_during_a_hold_stays_and_makes_no_loop)
{
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = first_handler}, NULL);
    ck_assert(sigbus_hold());
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = later_handler, .sa_flags = SA_SIGINFO},
              &displaced);
    sigbus_release();
    ck_assert(!sigbus_hold());
    raise(SIGBUS);
    ck_assert(later_calls == 1 && first_calls == 1);

    sigaction(SIGBUS, &displaced, NULL);
    ck_assert(sigbus_hold());
    sigbus_release();
    ck_assert(present_action().sa_handler == first_handler);
}

START_TEST(hosts_handler_keeps_its_mask_and_runs_once_if_it_asked_to)
{
    struct sigaction action = {.sa_handler = first_handler, .sa_flags = (int)SA_RESETHAND};
    sigaddset(&action.sa_mask, SIGUSR1);
    sigaction(SIGBUS, &action, NULL);
    ck_assert(sigbus_hold());
    raise(SIGBUS);
    sigbus_release();
    ck_assert(first_calls == 1 && was_masked);
    ck_assert(present_action().sa_handler == SIG_DFL);
}

TEST_CASE(guard, handler_set_during_a_hold_stays_and_makes_no_loop,
          hosts_handler_keeps_its_mask_and_runs_once_if_it_asked_to)
