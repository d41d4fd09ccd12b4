/* Tells processes apart by what the kernel says of a request. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Each field is 0 where it is not known. */
struct process_id {
    pid_t thread;   /* not known outside our pid namespace */
    uint64_t files; /* names the table of descriptors; an ioctl has none, and it is soon reused */
};

/* The pid of the thread's process, or 0 if that cannot be found. */
pid_t process_of_thread(pid_t thread);

bool process_has_thread(pid_t pid, pid_t thread);

/* Of a process or a thread. */
bool process_has_ended(pid_t id);
