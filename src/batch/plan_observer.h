/* Lets whoever knows in what order a dataset's batches will come follow them. Any thread may call
 * these, and the callbacks run on the readers' threads. */
#pragma once

#include "batch/plan.h"

struct plan_observer {
    /* The plan is about to be read. */
    void (*expect)(struct plan_observer *observer, const struct plan *plan);
    /* An entry that has a file has been given, to its end. */
    void (*note_read)(struct plan_observer *observer, const struct plan *plan, size_t position);
    struct plan_observer *next;
};

void plan_observer_add(struct dataset *dataset, struct plan_observer *observer);

/* It waits for the callbacks that are under way. */
void plan_observer_remove(struct dataset *dataset, struct plan_observer *observer);

void plan_observers_expect(const struct plan *plan);
void plan_observers_note_read(const struct plan *plan, size_t position);
