"""Triton kernels of the slice flow."""
