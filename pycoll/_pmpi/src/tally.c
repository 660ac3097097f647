/* The statistics: each call by its line of the program, and when this rank was in any. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* A thread's frames stand still while it is in MPI, so they can be read without the GIL. No public
 * function does that: each makes a frame object, or counts a reference. */
#define Py_BUILD_CORE 1
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif

#include "layer.h"

enum { BUCKETS = 4096 };
static const double FIRST_WIDTH = 2e-6;

Tally tally;
static Row *buckets[BUCKETS];

static _PyInterpreterFrame *innermost_frame(void) {
    PyThreadState *state = PyGILState_GetThisThreadState();
#if PY_VERSION_HEX >= 0x030D0000
    return state ? state->current_frame : NULL;
#else
    return state ? state->cframe->current_frame : NULL;
#endif
}

/* NULL for the frames that the interpreter puts between. */
static PyCodeObject *code_of(_PyInterpreterFrame *frame) {
#if PY_VERSION_HEX >= 0x030E0000
    return frame->owner >= FRAME_OWNED_BY_INTERPRETER ? NULL : _PyFrame_GetCode(frame);
#elif PY_VERSION_HEX >= 0x030D0000
    return frame->owner == FRAME_OWNED_BY_CSTACK ? NULL : _PyFrame_GetCode(frame);
#elif PY_VERSION_HEX >= 0x030C0000
    return frame->owner == FRAME_OWNED_BY_CSTACK ? NULL : frame->f_code;
#else
    return frame->f_code;
#endif
}

static bool is_skipped(PyObject *filename) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE((PyObject *)tally.skipped); at++) {
        PyObject *prefix = PyTuple_GET_ITEM((PyObject *)tally.skipped, at);
        Py_ssize_t left = PyUnicode_GET_LENGTH(prefix);
        if (left > PyUnicode_GET_LENGTH(filename)) continue;
        while (left &&
               PyUnicode_READ_CHAR(prefix, left - 1) == PyUnicode_READ_CHAR(filename, left - 1))
            left--;
        if (!left) return true;
    }
    return false;
}

static Row *row_for(const void *key, const char *name, bool is_pycolls) {
    PyCodeObject *code = NULL;
    int offset = 0;
    for (_PyInterpreterFrame *frame = innermost_frame(); frame && !code; frame = frame->previous) {
        code = code_of(frame);
        if (code && is_skipped(code->co_filename)) code = NULL;
        if (code) offset = _PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT);
    }
    PyObject *filename = code ? code->co_filename : NULL;
    Row **bucket = &buckets[mix(mix((uint64_t)key, (uint64_t)code), (uint64_t)offset) % BUCKETS];
    for (Row *row = *bucket; row; row = row->next)
        if (row->key == key && row->code == code && row->offset == offset &&
            row->filename == filename)
            return row;
    Row *row = allocate(sizeof(Row));
    *row = (Row){.is_pycolls = is_pycolls, .key = key, .code = code, .filename = filename};
    snprintf(row->name, sizeof row->name, "%s", name);
    row->offset = offset, row->line = code ? PyCode_Addr2Line(code, offset) : 0;
    row->length = code ? (int)PyUnicode_GET_LENGTH(filename) : 0;
    row->path = allocate(sizeof(uint32_t) * (size_t)row->length);
    for (int at = 0; at < row->length; at++) row->path[at] = PyUnicode_READ_CHAR(filename, at);
    row->next = *bucket, row->next_of_all = tally.rows;
    return *bucket = tally.rows = row;
}

/* Once the bins are full, each pair becomes one. */
static void note_interval(double begin, double end) {
    begin = begin > tally.origin ? begin - tally.origin : 0, end -= tally.origin;
    while (end >= BINS * tally.width) {
        for (int at = 0; at < BINS; at++)
            tally.bins[at] = at < BINS / 2 ? tally.bins[2 * at] + tally.bins[2 * at + 1] : 0;
        tally.width *= 2;
    }
    for (int at = (int)(begin / tally.width); begin < end && at < BINS; at++) {
        double edge = (at + 1) * tally.width < end ? (at + 1) * tally.width : end;
        tally.bins[at] += edge - begin;
        begin = edge;
    }
}

void reset_tally(double origin) {
    double *bins = allocate(sizeof(double) * BINS);
    lock();
    free(tally.bins);
    tally.bins = bins, tally.origin = origin, tally.width = FIRST_WIDTH;
    for (Row *row = tally.rows; row; row = row->next_of_all)
        row->count = row->nbytes = 0, row->seconds = 0;
    unlock();
}

double tally_enter(void) {
    double time = now();
    lock();
    if (!tally.inside++) tally.entered = time;
    unlock();
    return time;
}

/* `key` stands for the name. With none, the time is no call's own. */
void tally_leave(const void *key, const char *name, bool is_pycolls, int64_t nbytes, double began) {
    double time = now();
    lock();
    if (!--tally.inside && layer.counts) note_interval(tally.entered, time);
    if (key && layer.counts) {
        Row *row = row_for(key, name, is_pycolls);
        row->count++, row->nbytes += nbytes, row->seconds += time - began;
    }
    unlock();
}
