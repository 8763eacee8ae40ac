"""The quantized copy of a column, and its tensor-core scan."""
