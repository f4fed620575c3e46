# The levels and terms that a stream has added to its schema, each in constant time.
#
# Nothing moves. An added level takes the next slot of its column, and an added term the next number
# after the schema's own. `_data/growth.py` makes an ordinary schema of the two when one is needed.
# This file needs the imports of row_reader.pyx.

cdef enum:
    SHARD_BITS = 8  # With 256 shards, one of a million keys is rehashed in about 0.1 ms.


@cython.final
cdef class ShardedDict:
    """A dict in pieces. One large dict would hold the GIL for tens of milliseconds as it grows."""

    def __cinit__(self):
        self.shards = [None] * (1 << SHARD_BITS)

    cdef dict shard(self, object key):
        """The dict that holds `key`, if any does. The multiplier is 2⁶⁴ over the golden ratio."""
        cdef Py_ssize_t at = (<uint64_t>hash(key) * 0x9E3779B97F4A7C15ULL) >> (64 - SHARD_BITS)
        if self.shards[at] is None:
            self.shards[at] = {}
        return <dict>self.shards[at]


@cython.final
cdef class Additions:
    """What the readers of one schema have added. The caller keeps threads apart.

    `levels` has, for each column, the added levels in order, with None for a missing value.
    """

    def __cinit__(self, schema, Py_ssize_t most_terms):
        self.first_term, self.level_columns, self.term_products = schema.n_terms, [], []
        n_products = 0 if schema.is_plain else len(schema.encoding.products)
        self.levels = [[] for _ in schema.features]
        self.level_positions = [None] * len(schema.features)
        self.terms, self.keys = [[] for _ in range(n_products)], [[] for _ in range(n_products)]
        self.term_positions = [None] * n_products
        # The products of a cross share their combinations, so one may bring a term for each.
        self.extent.spare_terms = most_terms - schema.n_terms - n_products

    @property
    def n_levels(self):
        return self.extent.n_levels

    @property
    def n_terms(self):
        return self.extent.n_terms

    def mark(self):
        """A point for `undo` to go back to."""
        return self.extent

    def undo(self, mark):
        """Take back all that was added since `mark`."""
        self.shrink(mark)

    def terms_of(self, Py_ssize_t product):
        """The added terms of a product, and the slots of each, as int32 bytes.

        A product with one categorical gives no bytes. Its terms are those of the added levels.
        """
        return self.terms[product], b"".join(self.keys[product])

    cdef int shrink(self, Extent extent) except -1:
        while len(self.term_products) > extent.n_terms:
            at = self.term_products.pop()
            self.terms[at].pop()
            if self.keys[at]:
                key = self.keys[at].pop()
                (<ShardedDict>self.term_positions[at]).shard(key).pop(key, None)
        while len(self.level_columns) > extent.n_levels:
            at = self.level_columns.pop()
            level = self.levels[at].pop()
            (<ShardedDict>self.level_positions[at]).shard(level).pop(level, None)
        self.n_changes += self.extent.n_levels + self.extent.n_terms > (
            extent.n_levels + extent.n_terms
        )
        self.extent = extent
        return 0

    cdef Py_ssize_t new_term(self, Py_ssize_t product) except -1:
        term = self.first_term + self.extent.n_terms
        (<list>self.terms[product]).append(term)
        self.term_products.append(product)
        self.extent.n_terms += 1
        self.n_changes += 1
        return term


cdef inline dict shard_of(list tables, Py_ssize_t at, object key):
    if tables[at] is None:
        tables[at] = ShardedDict()
    return (<ShardedDict>tables[at]).shard(key)


cdef Py_ssize_t added_slot(RowReader reader, Py_ssize_t column, object level) except UNREAD:
    """The slot of a level that the schema lacks. It is UNSEEN if it may not be added."""
    cdef Additions additions = reader.additions
    cdef dict shard = shard_of(additions.level_positions, column, level)
    cdef list levels = <list>additions.levels[column]
    if (found := shard.get(level)) is not None:
        return found
    for example in levels[:2] if reader.fields[column].example == NULL else ():
        if example is not None and level is not None:
            check_same_type(reader, column, level, example)
    if not reader.adds or additions.extent.n_levels >= additions.most_levels:
        return UNSEEN
    cdef double cost = terms_per_level(reader, column)
    if cost > additions.extent.spare_terms:
        return UNSEEN
    shard[level] = slot = reader.fields[column].width + len(levels)
    levels.append(level)
    additions.level_columns.append(column)
    additions.extent.n_levels += 1
    additions.extent.spare_terms -= <Py_ssize_t>cost
    additions.n_changes += 1
    return slot


cdef double terms_per_level(RowReader reader, Py_ssize_t column) except -1:
    """How many terms the schema would gain with one more level, not counting combinations."""
    cdef const Product* product
    cdef const Operand* operand
    cdef Py_ssize_t each, place
    cdef double cells, total = 0
    cdef bint has_column
    for each in range(reader.n_products):
        product, cells, has_column = reader.products + each, 1, False
        for place in range(0 if product.is_sparse else product.n_coded):
            operand = product.others + place
            if operand.column == column:
                has_column = True
            elif operand.column < 0:
                cells *= operand.width
            else:
                cells *= operand.width + len(<list>reader.additions.levels[operand.column])
        total += cells * has_column
    return total


cdef Py_ssize_t added_term(
    RowReader reader, const Product* product, const int32_t* slots
) except UNREAD:
    """The term of slots for which the schema has none. It is UNSEEN if it may not be added."""
    cdef Additions additions = reader.additions
    cdef Py_ssize_t at = product - reader.products, position = slots[0] - product.others.width
    cdef list terms = <list>additions.terms[at]
    if product.n_coded == 1 and not product.is_sparse:  # Its terms are in the levels' order.
        while reader.adds and len(terms) <= position:
            additions.new_term(at)
        return terms[position] if position < len(terms) else UNSEEN
    key = (<const char*>slots)[:product.n_coded * sizeof(int32_t)]
    cdef dict shard = shard_of(additions.term_positions, at, key)
    if (found := shard.get(key)) is not None:
        return found
    if not reader.adds or additions.extent.spare_terms < product.is_sparse:
        return UNSEEN
    (<list>additions.keys[at]).append(key)
    shard[key] = term = additions.new_term(at)
    additions.extent.spare_terms -= product.is_sparse
    return term
