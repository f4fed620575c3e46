"""The best items of a catalog for one player. `catalog.py` prepares what this reads."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, exp, fabs, isfinite, log
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport calloc, free

from fastlogit._kernels.combinations cimport Buckets, CombinationTable, find_bucket
from fastlogit._kernels.row_reader cimport MOST_OPERANDS, Row
from fastlogit._kernels.shared.simd cimport (
    LANES, padded, v_add, v_exp, v_if_less, v_load, v_set, v_sub, v_sum, v_zero, vec,
)
from fastlogit._serving.frozen_model cimport FrozenModel, logit_of, sigmoid

from operator import index

import numpy as np

from fastlogit._public import public
from fastlogit._serving.cross_terms import CrossTerms as GivenCrossTerms
from fastlogit._serving.linear_model import UNDETERMINED
from fastlogit._serving.pickles import decode_linear_model, encode_linear_model
from fastlogit._warnings import warn

cnp.import_array()

cdef object BOOLEAN = np.bool
cdef tuple NUMBERS = (int, float, np.number)

cdef enum:
    # Below this many items times passes, regaining the GIL could take longer than the work.
    LEAST_WORK_WITHOUT_GIL = 200000

include "item_logits.pxi"
include "selection.pxi"
include "undetermined.pxi"


@cython.final
cdef class Catalog:
    """Items that are prepared for ranking. `Scorer.catalog` makes one.

    Any number of threads can share a catalog.

    Attributes
    ----------
    ids : tuple or None
        The id of each item, or None if the ids are the items' positions.

    Examples
    --------
    >>> import fastlogit as fl
    >>> X = {"role": ["mage"] * 8 + ["rogue"] * 8, "item": (["staff"] * 4 + ["dagger"] * 4) * 2}
    >>> bought = [1, 1, 1, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 0, 0]
    >>> model = fl.Logit(interactions=[("role", "item")]).fit(X, bought)
    >>> shop = model.scorer().catalog({"item": ["staff", "dagger"]}, ids="item")
    >>> [(item, round(p, 3)) for item, p in shop.top({"role": "rogue"}, k=2)]
    [('dagger', 0.5), ('staff', 0.25)]
    """

    cdef FrozenModel scorer, player
    cdef tuple arguments
    cdef readonly tuple ids
    cdef dict positions
    cdef dict numbers  # The items' numeric columns, by name, for `value=`.
    cdef ItemLogits items
    cdef Py_ssize_t n_items, n_outputs

    def __cinit__(
        self, FrozenModel scorer not None, FrozenModel player not None, item_logits, tuple crosses,
        tuple ids, Py_ssize_t label, dict numbers=None,
    ):
        self.numbers = numbers or {}
        self.arguments = scorer, player, item_logits, crosses, ids, label
        self.scorer, self.player = scorer, player
        self.n_outputs, self.n_items = player.n_outputs, item_logits.shape[1]
        if len(item_logits) != player.n_outputs + 2 * player.n_checks:
            raise ValueError("The items' logits do not fit the player's model.")
        self.ids, self.items = ids, ItemLogits(item_logits, crosses, self.n_outputs, label)
        if ids is not None:
            self.positions = dict(zip(ids, range(self.n_items)))

    def __reduce__(self):
        scorer, _, item_logits, crosses, ids, label = self.arguments
        state = {
            "scorer": scorer,  # Its own pickle has the version.
            "player": encode_linear_model(self.player.model),
            "item_logits": item_logits,
            "crosses": [each._asdict() for each in crosses],
            "ids": ids,
            "label": label,
            "numbers": self.numbers,
        }
        return restore_catalog, (state,)

    def __len__(self):
        return self.n_items

    def __repr__(self):
        return f"<Catalog of {self.n_items:,} items>"

    def top(self, player, k=5, exclude=None, *, among=None, value=None):
        """The likeliest items for one player, or those of the highest expected value.

        Parameters
        ----------
        player : array, list, tuple or dict
            A row of the model's columns that the items lack.
        k : int, default 5
            The most items to return.
        exclude : collection, optional
            The ids to leave out.
        among : collection, optional
            The only ids to consider. The time then follows their number.
        value : str or array, optional
            A numeric column of the items, such as their price, or a number for each item. The
            items are then ranked by probability times value.

        Returns
        -------
        list of (id, probability)
            The best item comes first. Ties keep the catalog's order. For a `ConditionalLogit`, the
            probability is that of being chosen from all the items that are not left out. With
            `value`, each pair has the expected value in place of the probability.

        Warns
        -----
        CollinearityWarning, SeparationWarning
            If the fit's data do not determine the logit of some item that is not left out.
        """
        cdef Row row
        cdef Py_ssize_t at, size, wanted = min(index(k), self.n_items)
        if wanted < 0:
            raise ValueError(f"k must be 0 or more, not {k}.")
        _owner = self.player.reader.read(player, &row)
        self.player.reader.check(&row)
        if row.terms != NULL and self.player.reader.is_plain:
            raise TypeError("A player is a dict, an array, a list or a tuple, not a sparse row.")
        cdef Candidates candidates = Candidates(self.n_items, NULL, NULL, NULL, 0, 0)
        cdef Candidates unvalued
        cdef cnp.ndarray chosen, values
        if among is not None:
            positions = set(self.positions_of(among, "among"))
            if exclude is not None:
                positions.difference_update(self.positions_of(exclude, "exclude"))
            chosen, exclude = np.array(sorted(positions), np.int64), None
            candidates.count, candidates.items = len(chosen), <int64_t*>cnp.PyArray_DATA(chosen)
            wanted = min(wanted, candidates.count)
        if value is not None:
            values = self.values_of(value)
            candidates.values = <double*>cnp.PyArray_DATA(values)
        cdef Py_ssize_t n_bytes = wanted * sizeof(Entry) + self.n_outputs * sizeof(double)
        cdef Entry* heap = <Entry*>calloc(n_bytes + (exclude is not None) * self.n_items, 1)
        if heap == NULL:
            raise MemoryError
        cdef double* player_logits = <double*>(heap + wanted)
        try:
            if exclude is not None:
                candidates.excluded = <char*>heap + n_bytes
                for at in self.positions_of(exclude, "exclude"):
                    candidates.excluded[at] = True
            for at in range(self.n_outputs):
                player_logits[at] = logit_of(self.player, &row, at)
            if self.scorer.is_choice and wanted and value is not None:
                unvalued = candidates  # The expected values need the probabilities first.
                unvalued.values = NULL
                if select(self.items, &row, player_logits, unvalued, heap, 1) > 0:
                    sum_odds(self.items, &row, player_logits, &candidates, heap[0].logit)
            if candidates.count * self.items.n_passes() < LEAST_WORK_WITHOUT_GIL:
                size = select(self.items, &row, player_logits, candidates, heap, wanted)
            else:
                with nogil:
                    size = select(self.items, &row, player_logits, candidates, heap, wanted)
            if size < 0:
                raise ValueError("A logit is not finite: the values are far too large.")
            if row.n_unseen:
                self.scorer.count_unseen(self.player.reader, &row)
            for at in range(self.player.n_checks if size else 0):
                warn_if_undetermined(
                    self.items, self.player, &row, &candidates, at, self.scorer.is_choice, self.ids
                )
            if self.scorer.is_choice and size and value is None:
                sum_odds(self.items, &row, player_logits, &candidates, heap[0].logit)
            return [
                (
                    heap[at].item if self.ids is None else self.ids[heap[at].item],
                    chance(&candidates, heap[at].logit) if value is None else heap[at].logit,
                )
                for at in range(size)
            ]
        finally:
            free(heap)

    cdef list positions_of(self, object ids, str argument):
        """The positions of some ids. Those that a catalog with its own ids lacks are left out."""
        cdef list found = []
        if isinstance(ids, (str, bytes)):
            raise TypeError(f"{argument} takes a collection of ids, such as [{ids!r}].")
        if hasattr(ids, "tolist") or hasattr(ids, "to_pylist"):  # NumPy or pandas, or PyArrow
            ids = ids.tolist() if hasattr(ids, "tolist") else ids.to_pylist()
        for key in ids:
            if type(key) is bool or type(key) is BOOLEAN:
                raise TypeError(f"{argument} takes ids, not a mask.")
            if self.ids is None:
                if not hasattr(key, "__index__") or not 0 <= key < self.n_items:
                    raise ValueError(
                        f"{argument} has {key!r}, but this catalog's ids are the positions 0 to "
                        f"{self.n_items - 1}. For others, make it with ids=."
                    )
                found.append(<Py_ssize_t>key)
            elif (position := self.positions.get(key)) is not None:
                found.append(position)
            elif self.ids and not isinstance(
                key, NUMBERS if isinstance(self.ids[0], NUMBERS) else type(self.ids[0])
            ):
                raise ValueError(f"{argument} has {key!r}, but the ids are like {self.ids[0]!r}.")
        return found

    cdef cnp.ndarray values_of(self, object value):
        """The finite value of each item, as contiguous float64."""
        if isinstance(value, str):
            if value not in self.numbers:
                raise ValueError(
                    f"value= names {value!r}, but the items' columns of finite numbers are "
                    f"{list(self.numbers)}."
                )
            return self.numbers[value]
        values = np.require(value, np.float64, ["C", "A"])
        if values.shape != (self.n_items,) or not np.isfinite(values).all():
            raise ValueError(
                f"value= must name a column, or hold {self.n_items:,} finite numbers, one an item."
            )
        return values


@public
def restore_catalog(state):
    """Only pickles call this. They must not name this module, which suits one instruction set."""
    player = FrozenModel(decode_linear_model(state["player"]))
    crosses = tuple([GivenCrossTerms(**each) for each in state["crosses"]])
    return Catalog(
        state["scorer"], player, state["item_logits"], crosses, state["ids"], state["label"],
        state["numbers"],
    )
