/* CPython's frames. No public function reads them without the GIL: each makes a frame object, or
 * counts a reference. All this works on copies too, so it may follow no pointer in an assertion. */
#ifndef NDEBUG
#define NDEBUG
#endif
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define Py_BUILD_CORE 1
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif

typedef _PyInterpreterFrame Frame;

/* Where the pointer to a thread's innermost frame lies. */
static inline Frame **innermost_of(PyThreadState *state) {
#if PY_VERSION_HEX >= 0x030D0000
    return &state->current_frame;
#else
    return &state->cframe->current_frame;
#endif
}

/* NULL for the frames that the interpreter puts between. */
static inline PyCodeObject *code_of(Frame *frame) {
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

static inline const char *instruction_of(const Frame *frame) {
#if PY_VERSION_HEX >= 0x030D0000
    return (const char *)frame->instr_ptr;
#else
    return (const char *)frame->prev_instr;
#endif
}

/* In bytes. */
static inline int offset_of(Frame *frame) {
    return (int)(instruction_of(frame) - (const char *)_PyCode_CODE(code_of(frame)));
}
