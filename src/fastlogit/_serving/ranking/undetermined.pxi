# The warning that the fit's data do not determine the logit of some item. See `LinearModel.checks`.
#
# Needs item_logits.pxi: BLOCK, ItemLogits; selection.pxi: Candidates.

cdef int warn_if_undetermined(
    ItemLogits items, FrozenModel player, const Row* row, const Candidates* candidates,
    Py_ssize_t cause, bint is_choice, tuple ids,
) except -1:
    """Any candidate counts, since one that is not among the best might belong there."""
    cdef double[BLOCK] totals
    cdef double[BLOCK] allowed
    cdef Py_ssize_t start, at, item, count, output = items.n_outputs + 2 * cause
    cdef Py_ssize_t step = BLOCK if candidates.items == NULL else 1
    cdef double total, slack
    # The sums must all be near zero or, in a conditional logit, near any one value.
    cdef double high = INFINITY if is_choice else 0, low = -high
    total, slack = player.check_sums(row, cause)
    for start from 0 <= start < candidates.count by step:
        item = start if candidates.items == NULL else candidates.items[start]
        count = min(step, candidates.count - start)
        items.output_logits(row, total, output, item, count, totals, False)
        items.output_logits(row, slack, output + 1, item, count, allowed, True)
        for at in range(count):
            if candidates.excluded != NULL and candidates.excluded[item + at]:
                continue
            low, high = max(low, totals[at] - allowed[at]), min(high, totals[at] + allowed[at])
            if low > high:
                category, reason = UNDETERMINED[cause]
                name = item + at if ids is None else ids[item + at]
                finding = f"The data do not determine the logit of item {name!r}"
                warn(f"{finding}: {reason}.", category)
                return 0
    return 0
