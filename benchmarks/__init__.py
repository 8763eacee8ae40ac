"""Measurements of arrowgpu beside its peers. See docs/performance.md."""
