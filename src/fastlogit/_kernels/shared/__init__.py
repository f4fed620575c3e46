"""Cython code that is compiled into several kernels. Nothing here is imported from Python."""
