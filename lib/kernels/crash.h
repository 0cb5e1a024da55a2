/*
 * When a plugin takes its process down, or must be taken down with it: a note that says which task
 * it was, for whoever comes after.
 */
#ifndef TASKLOOM_KERNELS_CRASH_H
#define TASKLOOM_KERNELS_CRASH_H

#include "kernels/call.h"

/* Written whole, with one write. The texts end in NUL. */
struct crash_note {
    uint64_t tag; /* the run's */
    char task[1024];
    char message[248]; /* such as "blur: killed by SIGSEGV" */
};

/* The tag of a note whose `task` is the path of an installed plugin that was being loaded. */
#define CRASH_LOADING UINT64_MAX

/*
 * From now on, a fatal signal or an exit() inside a plugin's kernel appends a note to `fd` before
 * it takes its course. A signal on another thread, which may be a plugin's own, is put down to
 * every plugin call that is running. Call it once, before any kernel runs.
 */
void crash_notes_start(int fd);

struct crash_suspect {
    uint64_t tag;
    const char *task;
    const char *code; /* what the message calls it, such as "the destructor of its object" */
};

/* Runs plugin code that is no kernel's call, so that a crash in it leaves a note. */
void crash_guard(struct crash_suspect blamed, void (*function)(void *), void *argument);

/* The notes in a file, one after another. False at the end; a torn note counts as the end. */
bool crash_note_read(int fd, uint64_t index, struct crash_note *note);

/*
 * Call it now and then. If a kernel has been told to stop for `grace` nanoseconds and still runs,
 * this writes a note about it and gives true.
 */
bool crash_find_stuck(uint64_t grace);

#endif
