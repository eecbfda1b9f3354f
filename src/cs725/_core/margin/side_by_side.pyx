"""Independent problems on separate threads."""

from cs725._core.runtime cimport Monitor, run_tasks


cdef void call(void* context, Py_ssize_t task, int thread) noexcept nogil:
    with gil:
        function, results, monitor = <tuple>context
        try:
            results[task] = function(task)
        except BaseException as error:
            (<Monitor>monitor).fail(error)


def map_tasks(function, Py_ssize_t n_tasks, int n_threads, Monitor monitor not None):
    """``[function(i) for i in range(n_tasks)]``, for a function that mostly releases the GIL."""
    results = [None] * n_tasks
    context = function, results, monitor
    with nogil:
        run_tasks(call, <void*>context, n_tasks, n_threads, monitor)
    monitor.check()
    return results
