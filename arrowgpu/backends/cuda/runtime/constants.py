"""Numbers that the kernels and their callers must agree on."""

from arrowgpu.metrics import Metric

# runtime/basics.cuh
METRIC_CODES = {metric: code for code, metric in enumerate(Metric)}
DEFERRED, OUT_OF_RANGE = 2, 3

# scan/quantized_layout.cuh
TILE = 128
SEGMENT_BYTES = 128
SLAB_BYTES = TILE * SEGMENT_BYTES
