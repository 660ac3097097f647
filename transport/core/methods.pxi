# The callables that stand in for a communicator's collectives.
#
# They are built-in functions that read their own arguments, since Cython's way takes a tenth of a
# short call. Whatever they do not expect goes on, untouched, to the method that they stand in for.

from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE

cdef extern from "Python.h":
    ctypedef struct PyMethodDef:
        const char *ml_name
        void *ml_meth
        int ml_flags
        const char *ml_doc

    enum:
        METH_FASTCALL
        METH_KEYWORDS

    object PyCFunction_New(PyMethodDef *, object self)
    object PyObject_Vectorcall(object function, PyObject **arguments, size_t count, PyObject *names)

cdef enum:  # the arguments that a shortcut takes
    X, OP, ROOT, OUT, ARGUMENTS

cdef enum Family:
    REDUCTION, REDUCE_SCATTER, SPREAD, COLLECT, BARRIER

cdef tuple ARGUMENT_NAMES = ("x", "op", "root", "out")
cdef dict FAMILIES = {
    **dict.fromkeys(("reduce", "allreduce", "scan", "exscan"), REDUCTION),
    **dict.fromkeys(("scatter", "bcast"), SPREAD),
    **dict.fromkeys(("gather", "allgather", "alltoall"), COLLECT),
    "reduce_scatter": REDUCE_SCATTER,
    "barrier": BARRIER,
}


@cython.final
cdef class Method:
    cdef Shortcuts shortcuts
    cdef object collective, general
    cdef Family family
    cdef dict defaults  # of its other arguments, which a shortcut takes only at these
    cdef int positional_count
    cdef int positional[ARGUMENTS]
    cdef unsigned accepted  # a bit for each argument that the method has
    cdef bytes name, doc
    cdef PyMethodDef definition


def stand_in(Shortcuts shortcuts not None, collective, general, positional, defaults, doc):
    cdef Method method = Method()
    method.shortcuts, method.general = shortcuts, general
    method.defaults = {name: defaults[name] for name in defaults if name not in ARGUMENT_NAMES}
    method.collective, method.family = __import__("sys").intern(collective), FAMILIES[collective]
    method.positional_count = len(positional)
    for index, name in enumerate(positional):
        method.positional[index] = ARGUMENT_NAMES.index(name)
    for index, name in enumerate(ARGUMENT_NAMES):
        method.accepted |= (name in positional or name in defaults) << index
    method.name, method.doc = collective.encode(), doc.encode()
    method.definition.ml_name, method.definition.ml_doc = method.name, method.doc
    method.definition.ml_meth = <void *>enter
    method.definition.ml_flags = METH_FASTCALL | METH_KEYWORDS
    return PyCFunction_New(&method.definition, method)


cdef inline bint read_arguments(
    Method method, PyObject **given, Py_ssize_t count, PyObject *names, PyObject **values
) except -1:
    cdef unsigned unseen = method.accepted
    cdef Py_ssize_t i
    cdef int which
    cdef PyObject *name
    if count > method.positional_count:
        return False
    for i in range(count):
        values[method.positional[i]] = given[i]
        unseen &= ~(1 << method.positional[i])
    for i in range(PyTuple_GET_SIZE(<object>names) if names else 0):
        name = PyTuple_GET_ITEM(<object>names, i)
        which = position_of(name)
        if unseen & 1 << which:
            values[which] = given[count + i]
            unseen &= ~(1 << which)
        elif method.defaults.get(<object>name, method) is not <object>given[count + i]:
            return False
    return not unseen & 1 << X


cdef inline int position_of(PyObject *name) noexcept:
    """Names in source code are interned. One that was built at run time takes the long way."""
    if name == <PyObject *>"out":
        return OUT
    if name == <PyObject *>"op":
        return OP
    if name == <PyObject *>"root":
        return ROOT
    return X if name == <PyObject *>"x" else ARGUMENTS


cdef object enter(Method method, PyObject **given, Py_ssize_t count, PyObject *names):
    cdef PyObject *values[ARGUMENTS]
    values[X] = values[OUT] = <PyObject *>None
    values[OP], values[ROOT] = <PyObject *>"sum", <PyObject *>ZERO
    if read_arguments(method, given, count, names, values):
        result = attempt(method, values[X], values[OP], values[ROOT], values[OUT])
        if result is not method.shortcuts:
            return result
    return PyObject_Vectorcall(method.general, given, count, names)


cdef inline object attempt(Method method, PyObject *x, PyObject *op, PyObject *root, PyObject *out):
    """The pointers spare each argument a reference count."""
    cdef PyObject *shortcuts = <PyObject *>method.shortcuts
    cdef PyObject *name = <PyObject *>method.collective
    cdef int rank = (<Shortcuts>shortcuts).rank_of(<object>root)
    if method.family == REDUCTION:
        return (<Shortcuts>shortcuts).try_reduction(<object>name, <object>x, <object>op, rank, <object>out)
    if method.family == SPREAD:
        return (<Shortcuts>shortcuts).try_spread(<object>name, <object>x, rank, <object>out)
    if method.family == COLLECT:
        return (<Shortcuts>shortcuts).try_collect(<object>name, <object>x, rank, <object>out)
    if method.family == REDUCE_SCATTER:
        return (<Shortcuts>shortcuts).try_reduce_scatter(<object>x, <object>op, <object>out)
    return (<Shortcuts>shortcuts).try_barrier()
