"""The source that built-in programs are assembled from."""

from dataclasses import replace

import numpy as np

from runner.compute import source
from runner.compute.opencl import cl, open_device
from tests import harness

WITHOUT_A_WORKER = """
INLINE int doubled(int x) { return 2 * x; }
__kernel void fill(__global int *out) { out[get_global_id(0)] = doubled(get_global_id(0)); }
"""


def test_a_kernel_may_call_inline_functions_itself_where_the_processor_has_avx512():
    device = replace(harness.schedules()["cpu"], avx512=True)
    context = cl.Context([open_device(device.address)])
    built = cl.Program(context, source.program(device, WITHOUT_A_WORKER).source).build()
    queue, made = cl.CommandQueue(context), np.empty(4, np.int32)
    buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, made.nbytes)
    cl.Kernel(built, "fill")(queue, made.shape, None, buffer)
    cl.enqueue_copy(queue, made, buffer)
    assert made.tolist() == [0, 2, 4, 6]
