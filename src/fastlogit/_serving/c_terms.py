"""The two steps of `_data/encoding.py`, as the C function that adds a table's terms to the logits.

One loop reads the columns and adds their main effects. Each function of a column and each other
product is then a statement of its own: a general loop over the products would make a call about
40% slower.
"""

from __future__ import annotations

from math import isfinite
from string import Template

import numpy as np

from fastlogit._data.encoding import NO_TERM, UNSEEN, Encoding, Product, Variable
from fastlogit._data.transforms import Step
from fastlogit._serving.c_text import braces, literal, number, utf8
from fastlogit._serving.linear_model import exported_levels

_TABLE_TERMS = """
enum { ${p}_number_kind_, ${p}_level_kind_, ${p}_is_missing_kind_, ${p}_later_kind_ };
enum { ${p}_no_term_ = $no_term, ${p}_unseen_ = $unseen, ${p}_refused_ = $unseen - 1 };
enum { ${p}_n_variables_ = $n_variables };

/* A variable reads one column, and gives a slot and a value. Variable i reads column i, and any
 * further ones are derived from a column. The terms of its main effect begin at `start`, unless
 * that is -1. Its levels are sorted, from `first` to `last`. */
static const struct ${p}_variable_ {
    int kind, column, start, missing_slot, other_slot, first, last;
    double fill;
} ${p}_variables_[] = $variables;
static const struct ${p}_level_ {
    const char *text;
    double value;
    int slot;
} ${p}_levels_[] = $levels;
static const int ${p}_allows_missing_ = $allows_missing, ${p}_allows_unseen_ = $allows_unseen;

/* What to put in the row for a column of text, given in UTF-8. NULL is a missing value. */
static inline double ${p}_level(int column, const char *text) {
    if (column < 0 || column >= ${P}_N_COLUMNS) return ${p}_infinity_();
    if (!text) return ${p}_nan_();
    int low = ${p}_variables_[column].first, high = ${p}_variables_[column].last;
    if (${p}_variables_[column].kind == ${p}_number_kind_
        || (low < high && !${p}_levels_[low].text))
        return ${p}_infinity_(); /* this column takes a number, so the row will be refused */
    while (low < high) {
        int middle = low + (high - low) / 2, order = strcmp(${p}_levels_[middle].text, text);
        if (order == 0) return ${p}_levels_[middle].value;
        if (order < 0) low = middle + 1; else high = middle;
    }
    return -1;
}

static inline int ${p}_allows_nan_(const struct ${p}_variable_ *variable) {
    return ${p}_allows_missing_ && (${p}_allows_unseen_ || variable->missing_slot != ${p}_unseen_);
}

/* The slot of a level. It is negative for the reference, an unseen one and a refused one. */
static inline int ${p}_slot_(const struct ${p}_variable_ *variable, double value) {
    int low = variable->first, high = variable->last;
    if (!${p}_is_finite_(value)) {
        int allowed = ${p}_is_nan_(value) && ${p}_allows_nan_(variable);
        return allowed ? variable->missing_slot : (int)${p}_refused_;
    }
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (${p}_levels_[middle].value < value) low = middle + 1;
        else if (${p}_levels_[middle].value > value) high = middle;
        else return ${p}_levels_[middle].slot;
    }
    if (variable->other_slot >= 0) return variable->other_slot;
    return ${p}_allows_unseen_ ? ${p}_unseen_ : ${p}_refused_;
}
$helpers
static inline int ${p}_add_terms_(const double *row, double *logits) {
    double values[${p}_n_variables_];
    int slots[${p}_n_variables_];
    for (int at = 0; at < ${p}_n_variables_; at++) {
        const struct ${p}_variable_ *variable = ${p}_variables_ + at;
        double cell = row[variable->column];
        values[at] = 1;
        slots[at] = 0;
        if (variable->kind == ${p}_number_kind_) {
            int missing = ${p}_is_nan_(cell);
            if (missing && !${p}_allows_nan_(variable)) return 0;
            values[at] = missing ? variable->fill : cell;
        } else if (variable->kind == ${p}_level_kind_) {
            slots[at] = ${p}_slot_(variable, cell);
            if (slots[at] == ${p}_refused_) return 0;
        } else if (variable->kind == ${p}_is_missing_kind_ && !${p}_is_nan_(cell)) {
            slots[at] = ${p}_no_term_;
        }
        if ((variable->start | slots[at]) >= 0)
            ${p}_add_(logits, variable->start + slots[at], values[at]);
    }$statements
    return 1;
}
"""

_PIECES = """
/* The number of breaks below x. */
static inline int ${p}_piece_(const double *breaks, int count, double x) {
    int piece = 0;
    for (int at = 0; at < count; at++) piece += breaks[at] < x;
    return piece;
}
static inline void ${p}_horner_(const double *coef, int order, double x, double *out, int count) {
    for (int at = 0; at < count; at++, coef += order) {
        out[at] = 0;
        for (int power = order - 1; power >= 0; power--) out[at] = out[at] * x + coef[power];
    }
}
"""

_COMBINATIONS = """
/* A combination's position, or `otherwise`. A sorted row of the table has slots and a position. */
static inline int ${p}_find_(const int *table, int high, int width, const int *key, int otherwise) {
    int low = 0;
    while (low < high) {
        int middle = low + (high - low) / 2, at = 0;
        const int *found = table + (size_t)middle * (size_t)(width + 1);
        while (at < width && found[at] == key[at]) at++;
        if (at == width) return found[width];
        if (found[at] < key[at]) low = middle + 1; else high = middle;
    }
    return otherwise;
}
"""

_LISTS = """
/* The cell of a column of lists holds the number of its entries, or NaN if it is missing. The
 * entries follow the row's ${P}_N_COLUMNS cells, column by column, each as a level and a weight. */
static inline int ${p}_open_list_(int at, double cell, const double **next, const double **out) {
    if (${p}_is_nan_(cell)) return ${p}_slot_(${p}_variables_ + at, cell) == ${p}_refused_ ? -1 : 1;
    if (!${p}_is_finite_(cell) || cell < 0 || cell > 1e9 || cell > floor(cell)) return -1;
    *out = *next;
    for (int entry = 0; entry < (int)cell; entry++, *next += 2)
        if (${p}_slot_(${p}_variables_ + at, **next) == ${p}_refused_
            || !${p}_is_finite_((*next)[1]))
            return -1;
    return (int)cell;
}
"""

# The test that x is outside a function's domain. It comes before the call, because a fast-math
# build need not give NaN or infinity there.
_OUTSIDE = {"log": "x <= 0", "log1p": "x <= -1", "sqrt": "x < 0"}


def table_terms(encoding: Encoding, prefix: str) -> str:
    """The tables and functions, which end with `prefix_add_terms_`."""
    variables: list[str] = []
    levels: list[str] = []
    in_loop = set()
    for at, variable in enumerate(encoding.variables):
        first, kind, start = len(levels), variable.kind, -1
        levels += _levels(variable) if kind in ("level", "list") else []
        if kind not in ("number", "level", "is_missing"):
            kind = "later"  # type: ignore[assignment]
        elif at in encoding.main_effects:
            start = encoding.main_effects[at].start
            in_loop.add(encoding.main_effects[at])
        variables.append(
            f"{{{prefix}_{kind}_kind_, {variable.column}, {start}, {variable.missing_slot}, "
            f"{variable.other_slot}, {first}, {len(levels)}, {number(variable.fill)}}}"
        )
    writer = _Writer(encoding, prefix)
    writer.read_later_variables()
    for product in encoding.products:
        if product not in in_loop and product.start < product.stop:
            writer.add_product(product)
    names = {"p": prefix, "P": prefix.upper()}
    return Template(_TABLE_TERMS).substitute(
        names,
        no_term=NO_TERM,
        unseen=UNSEEN,
        n_variables=len(variables),
        variables=braces(variables, 1),
        levels=braces(levels or ["{NULL, 0, 0}"], 1),
        allows_missing=int(encoding.allows_missing),
        allows_unseen=int(encoding.allows_unseen),
        helpers=Template("".join(writer.helpers)).substitute(names)
        + "".join(writer.arrays.values()),
        statements="".join(f"\n    {line}" for line in writer.lines),
    )


class _Writer:
    """Collects the statements that follow the loop, and the helpers and arrays that they need."""

    def __init__(self, encoding: Encoding, prefix: str) -> None:
        self.encoding, self.p = encoding, prefix
        self.lines: list[str] = []
        self.helpers: dict[str, None] = {}
        self.arrays: dict[tuple[str, str], str] = {}

    def array(self, kind: str, values: list[str]) -> str:
        """The name of a constant array. The products of one cross share theirs."""
        key = kind, braces(values, 8 if kind == "int" else 4)
        position = list(self.arrays).index(key) if key in self.arrays else len(self.arrays)
        name = f"{self.p}_array{position}_"
        self.arrays[key] = f"static const {kind} {name}[] = {key[1]};\n"
        return name

    def read_later_variables(self) -> None:
        """Step 1 for lists, curves and bins. A list's slot is the number of its entries."""
        p, variables = self.p, self.encoding.variables
        if lists := [at for at, each in enumerate(variables) if each.kind == "list"]:
            self.helpers[_LISTS] = None
            self.lines.append(f"const double missing_list[] = {{{p}_nan_(), 1}};")
            self.lines.append(f"const double *next = row + {p.upper()}_N_COLUMNS;")
        for at in lists:
            self.lines.append(f"const double *list{at} = missing_list;")
            self.lines.append(f"slots[{at}] = {p}_open_list_({at}, row[{at}], &next, &list{at});")
            self.lines.append(f"if (slots[{at}] < 0) return 0;")
        for at in self.encoding.numbers_only_crossed():
            self.lines.append(f"if (!{p}_is_finite_(values[{at}])) return 0;")
        for at, variable in enumerate(variables):
            if variable.transform is not None and not variable.part:
                self.lines += ["{", *(f"    {line}" for line in self.transform(at, variable)), "}"]

    def transform(self, at: int, variable: Variable) -> list[str]:
        assert variable.transform is not None
        p, (steps, breaks, origins, polynomials) = self.p, variable.transform
        check = f"if (!{p}_is_finite_(x)) return 0;"
        lines = [f"double x = values[{variable.column}];", check]
        for step in steps:
            lines += _step(step) + [check] * (step.function == "power")
        if not (breaks or polynomials):
            return [*lines, f"values[{at}] = x;"]
        self.helpers[_PIECES], piece = None, "0"
        if breaks:
            piece = (
                f"{p}_piece_({self.array('double', list(map(number, breaks)))}, {len(breaks)}, x)"
            )
        if not polynomials:
            return [*lines, f"slots[{at}] = {piece}{' - 1' * (variable.reference is not None)};"]
        _, width, order = np.shape(polynomials)
        coef = self.array("double", list(map(number, np.ravel(polynomials))))
        return [
            *lines,
            f"int piece = {piece};",
            f"x -= {self.array('double', list(map(number, origins)))}[piece];",
            f"{p}_horner_({coef} + piece * {width * order}, {order}, x, values + {at}, {width});",
        ]

    def add_product(self, product: Product) -> None:
        """Step 2. A number's slot and a level's value are constants, so they are left out."""
        p, known = self.p, product.combinations
        loops, tests, slots, terms, values = [], [], [], [str(product.start)], []
        for at, stride in zip(product.variables, product.strides, strict=True):
            variable, slot = self.encoding.variables[at], f"slots[{at}]"
            if variable.is_numeric:
                values.append(f"values[{at}]")
                continue
            if variable.kind == "list":
                slot, entry = f"slot{at}", f"list{at}[2 * entry{at}"
                loops.append(f"for (int entry{at} = 0; entry{at} < slots[{at}]; entry{at}++) {{")
                loops.append(f"int {slot} = {p}_slot_({p}_variables_ + {at}, {entry}]);")
                values.append(f"{entry} + 1]")
            if at in product.with_reference:
                slot = f"({slot} + ({slot} != {p}_unseen_))"
            tests.append(f"{slot} != {p}_no_term_" if known and known.has_other else f"{slot} >= 0")
            slots.append(slot)
            terms.append(f"{slot} * {stride}")
        condition, value = f"if ({' && '.join(tests)}) " if tests else "", " * ".join(values) or 1
        if known is None:
            lines = [f"{condition}{p}_add_(logits, {' + '.join(terms)}, {value});"]
        else:
            self.helpers[_COMBINATIONS] = None
            order, count = np.lexsort(known.slots.T[::-1]), len(known.slots)
            table = self.array(
                "int", list(map(str, np.c_[known.slots[order], order].ravel().tolist()))
            )
            otherwise = count if known.has_other else -1
            lines = [
                f"{condition}{{",
                f"const int key[] = {{{', '.join(slots)}}};",
                f"int found = {p}_find_({table}, {count}, {len(slots)}, key, {otherwise});",
                f"if (found >= 0) {p}_add_(logits, {product.start} + found, {value});",
                "}",
            ]
        depth = 0
        for line in (*loops, *lines, *["}"] * (len(loops) // 2)):
            depth -= line == "}"
            self.lines.append("    " * depth + line)
            depth += line.endswith("{")


def _step(step: Step) -> list[str]:
    function, arguments = step
    if function == "clip":
        limits = [(sign, number(v)) for sign, v in zip("<>", arguments, strict=True) if isfinite(v)]
        return [f"if (x {sign} {limit}) x = {limit};" for sign, limit in limits]
    if function == "power":
        return ["x *= x;" if arguments == (2,) else f"x = pow(x, {number(arguments[0])});"]
    return [f"if ({_OUTSIDE[function]}) return 0;", f"x = {function}(x);"]


def _levels(variable: Variable) -> list[str]:
    """Text is searched in the order of its bytes, and stands in a row as its rank."""
    slots = exported_levels(variable)
    if not any(isinstance(level, str) for level in slots):
        return [f"{{NULL, {number(level)}, {slot}}}" for level, slot in sorted(slots.items())]
    texts = sorted((utf8(level), slot) for level, slot in slots.items())
    return [f"{{{literal(text)}, {rank}, {slot}}}" for rank, (text, slot) in enumerate(texts)]
