# Sums of products with twice the precision of float64 (Ogita, Rump and Oishi, 2005, "Accurate sum
# and dot product", algorithm Dot2). A sum is held as `high` + `low`.

from libc.math cimport fma


cdef inline void add_product(double* high, double* low, double a, double b) noexcept nogil:
    """high + low += a b."""
    # A plain a * b could be fused with the addition below, which would spoil its error term.
    cdef double product = fma(a, b, 0.0)
    cdef double total = high[0] + product
    cdef double added = total - high[0]
    low[0] += (high[0] - (total - added)) + (product - added) + fma(a, b, -product)
    high[0] = total
