"""The logits of a few sparse rows, in time that follows their entries and not the model's size."""

cimport numpy as cnp
from libc.math cimport NAN, fabs

cnp.import_array()

# `to_theta` sums coef · center in another order. Past this size, the two roundings could differ by
# more than the 1e-12 within which all of a model's predictions agree.
cdef double MOST_AT_CENTER = 4096


cdef inline cnp.ndarray as_contiguous(object values, int kind):
    """This is on the one-row path, where memoryviews would cost more than the sums."""
    return cnp.PyArray_FROM_OTF(values, kind, cnp.NPY_ARRAY_IN_ARRAY)


def entry_logits(entries, coef, intercept, center, bint is_centred=False):
    """intercept + coef · x for the rows of CSR `entries`, shaped (rows, outputs).

    The terms are summed around `center`, which keeps the sum accurate for columns with offsets.
    A logit is NaN where those offsets are so large that the caller must use all the coefficients.
    It may then pass the logits at the centre as `intercept`, with `is_centred`, if each row has an
    entry for every term whose centre is not zero.
    """
    cdef cnp.ndarray values = as_contiguous(entries[0], cnp.NPY_DOUBLE)
    cdef cnp.ndarray terms = as_contiguous(entries[1], cnp.NPY_INTP)
    cdef cnp.ndarray indptr = as_contiguous(entries[2], cnp.NPY_INTP)
    cdef cnp.ndarray coefs = as_contiguous(coef, cnp.NPY_DOUBLE)
    cdef cnp.ndarray intercepts = as_contiguous(intercept, cnp.NPY_DOUBLE)
    cdef cnp.ndarray centers = as_contiguous(center, cnp.NPY_DOUBLE)
    cdef cnp.npy_intp[2] shape = [cnp.PyArray_SIZE(indptr) - 1, cnp.PyArray_SIZE(intercepts)]
    cdef Py_ssize_t row, k, at, term, n_terms = cnp.PyArray_SIZE(centers)
    cdef Py_ssize_t n_entries = min(cnp.PyArray_SIZE(values), cnp.PyArray_SIZE(terms))
    if cnp.PyArray_SIZE(coefs) != shape[1] * n_terms:
        raise ValueError("The coefficients do not fit the model's terms and classes.")
    cdef cnp.ndarray logits = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    cdef const cnp.npy_intp* starts = <cnp.npy_intp*>cnp.PyArray_DATA(indptr)
    cdef const double* middle = <double*>cnp.PyArray_DATA(centers)
    cdef const double* weights
    cdef double at_center, size, total
    for row in range(shape[0]):
        for k in range(shape[1]):
            weights = <double*>cnp.PyArray_DATA(coefs) + k * n_terms
            at_center = size = total = 0
            for at in range(max(starts[row], 0), min(starts[row + 1], n_entries)):
                term = (<cnp.npy_intp*>cnp.PyArray_DATA(terms))[at]
                if <size_t>term >= <size_t>n_terms:
                    raise ValueError("A row has a term that the model lacks.")
                at_center += weights[term] * middle[term]
                size += fabs(weights[term] * middle[term])
                total += weights[term] * ((<double*>cnp.PyArray_DATA(values))[at] - middle[term])
            if is_centred:
                at_center = size = 0
            at_center += (<double*>cnp.PyArray_DATA(intercepts))[k]
            total = total if size <= MOST_AT_CENTER else NAN
            (<double*>cnp.PyArray_DATA(logits))[row * shape[1] + k] = at_center + total
    return logits
