#include "batch/plan_observer.h"

void plan_observer_add(struct dataset *dataset, struct plan_observer *observer)
{
    pthread_rwlock_wrlock(&dataset->observers_lock);
    observer->next = dataset->observers;
    dataset->observers = observer;
    pthread_rwlock_unlock(&dataset->observers_lock);
}

void plan_observer_remove(struct dataset *dataset, struct plan_observer *observer)
{
    pthread_rwlock_wrlock(&dataset->observers_lock);
    struct plan_observer *before = dataset->observers;
    while (before && before->next != observer)
        before = before->next;
    if (before)
        before->next = observer->next;
    else
        dataset->observers = observer->next;
    pthread_rwlock_unlock(&dataset->observers_lock);
}

void plan_observers_expect(const struct plan *plan)
{
    struct dataset *dataset = plan->dataset;
    if (!dataset->observers)
        return;
    pthread_rwlock_rdlock(&dataset->observers_lock);
    for (struct plan_observer *observer = dataset->observers; observer; observer = observer->next)
        observer->expect(observer, plan);
    pthread_rwlock_unlock(&dataset->observers_lock);
}

void plan_observers_note_read(const struct plan *plan, size_t position)
{
    struct dataset *dataset = plan->dataset;
    if (!dataset->observers)
        return;
    pthread_rwlock_rdlock(&dataset->observers_lock);
    for (struct plan_observer *observer = dataset->observers; observer; observer = observer->next)
        observer->note_read(observer, plan, position);
    pthread_rwlock_unlock(&dataset->observers_lock);
}
