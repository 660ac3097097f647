/* Loops for those of MPI's predefined ops that NumPy has no ufunc for. */
#ifndef PYCOLL_UFUNCS_H
#define PYCOLL_UFUNCS_H

#include <numpy/ndarraytypes.h>
#include <numpy/ufuncobject.h>
#include <stdint.h>

#define PC_EACH(type, result, left_step, right_step, into_step)                                    \
    for (npy_intp i = 0; i < count; i++) {                                                         \
        type a = *(type *)(left + i * (left_step)), b = *(type *)(right + i * (right_step));       \
        *(type *)(into + i * (into_step)) = result;                                                \
    }

#if defined(__x86_64__)
#define PC_WIDE __attribute__((target("avx2")))
#define PC_HAS_WIDE __builtin_cpu_supports("avx2")
#else
#define PC_WIDE
#define PC_HAS_WIDE 1
#endif

/* The compiler vectorizes only the case whose steps it knows. */
#define PC_LOOP(name, type, result)                                                                \
    PC_WIDE static void name##_wide(char *left, char *right, char *into, npy_intp count) {         \
        PC_EACH(type, result, sizeof(type), sizeof(type), sizeof(type))                            \
    }                                                                                              \
    static void name(char **arrays, const npy_intp *lengths, const npy_intp *steps, void *data) {  \
        char *left = arrays[0], *right = arrays[1], *into = arrays[2];                             \
        npy_intp count = lengths[0], size = sizeof(type);                                          \
        if (steps[0] == size && steps[1] == size && steps[2] == size && PC_HAS_WIDE) {             \
            name##_wide(left, right, into, count);                                                 \
        } else {                                                                                   \
            PC_EACH(type, result, steps[0], steps[1], steps[2])                                    \
        }                                                                                          \
    }

/* Unlike NumPy's logical ufuncs, these keep the type of their operands. */
#define PC_LOGICAL(name, operator)                                                                 \
    PC_LOOP(name##_8, uint8_t, (a != 0) operator(b != 0))                                          \
    PC_LOOP(name##_16, uint16_t, (a != 0) operator(b != 0))                                        \
    PC_LOOP(name##_32, uint32_t, (a != 0) operator(b != 0))                                        \
    PC_LOOP(name##_64, uint64_t, (a != 0) operator(b != 0))                                        \
    static PyUFuncGenericFunction name##_loops[] = {name##_8, name##_16, name##_32, name##_64};

PC_LOGICAL(land, &)
PC_LOGICAL(lor, |)
PC_LOGICAL(lxor, ^)

#define PC_LEFT_WINS(better)                                                                       \
    ((a.value better b.value) | ((a.value == b.value) & (a.index < b.index)))
#define PC_LOCATION(name, pair, better)                                                            \
    PC_LOOP(name, pair,                                                                            \
            ((pair){PC_LEFT_WINS(better) ? a.value : b.value,                                      \
                    PC_LEFT_WINS(better) ? a.index : b.index}))                                    \
    static PyUFuncGenericFunction name##_loops[] = {name};

#define PC_PAIR(name, type)                                                                        \
    typedef struct {                                                                               \
        type value;                                                                                \
        int index;                                                                                 \
    } pc_##name;                                                                                   \
    PC_LOCATION(minloc_##name, pc_##name, <)                                                       \
    PC_LOCATION(maxloc_##name, pc_##name, >)

PC_PAIR(short_int, short)
PC_PAIR(twoint, int)
PC_PAIR(float_int, float)
PC_PAIR(long_int, long)
PC_PAIR(double_int, double)

/* A loop is found by a number type, so a pair poses as a complex number of its size. */
#define PC_THRICE(type) type, type, type
static char pc_unsigned[] = {PC_THRICE(NPY_UINT8), PC_THRICE(NPY_UINT16), PC_THRICE(NPY_UINT32),
                             PC_THRICE(NPY_UINT64)};
static char pc_narrow[] = {PC_THRICE(NPY_COMPLEX64)}, pc_wide[] = {PC_THRICE(NPY_COMPLEX128)};
static void *pc_no_data[4];

typedef struct {
    const char *name;
    PyUFuncGenericFunction *loops;
    char *types;
    int count;
} pc_ufunc;

#define PC_UFUNC(name, types) {#name, name##_loops, types, sizeof(types) / 3}
#define PC_BOTH(pair, types) PC_UFUNC(minloc_##pair, types), PC_UFUNC(maxloc_##pair, types)

static pc_ufunc pc_ufuncs[] = {
    PC_UFUNC(land, pc_unsigned),   PC_UFUNC(lor, pc_unsigned),   PC_UFUNC(lxor, pc_unsigned),
    PC_BOTH(short_int, pc_narrow), PC_BOTH(twoint, pc_narrow),   PC_BOTH(float_int, pc_narrow),
    PC_BOTH(long_int, pc_wide),    PC_BOTH(double_int, pc_wide),
};

enum { PC_UFUNC_COUNT = sizeof(pc_ufuncs) / sizeof(pc_ufunc) };

static inline PyObject *pc_make_ufunc(int index) {
    pc_ufunc *u = &pc_ufuncs[index];
    return PyUFunc_FromFuncAndData(u->loops, pc_no_data, u->types, u->count, 2, 1, PyUFunc_None,
                                   u->name, NULL, 0);
}

#endif
