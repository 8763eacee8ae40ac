"""Exact search of a host column, through what stays on the GPU: its quantized copy, or only its cells."""
