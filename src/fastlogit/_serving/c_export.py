"""A model as a self-contained header for C99 and C++."""

from __future__ import annotations

import re
from collections.abc import Iterable
from math import isfinite
from string import Template
from typing import Any

from fastlogit._data.encoding import NO_TERM, UNSEEN, Encoding, Product, Variable
from fastlogit._serving.files import Path, write_atomically
from fastlogit._serving.linear_model import LinearModel, exported_levels

# Users' text appears only inside escaped string literals, never in a comment.
_HEADER = """\
/* A logistic model, written by fastlogit. A row is an array of ${P}_N_COLUMNS doubles, indexed by
 * ${P}_COLUMN_*. For a row that the model refuses, the functions return NaN, 0 or -1. */
#ifndef ${P}_FASTLOGIT_H
#define ${P}_FASTLOGIT_H

#include <math.h>
#include <stdint.h>
#include <string.h>

enum {
    ${P}_N_COLUMNS = $n_columns,
    ${P}_N_CLASSES = $n_classes,
    ${P}_N_LOGITS = $n_outputs,
    ${P}_N_TERMS = $n_terms$column_constants
};

static const double ${p}_intercept_[] = $intercept;
static const double ${p}_center_[] = $center;
static const double ${p}_coef_[] = $coef;

/* The label of a class, as text. */
static inline const char *${p}_class_name(int position) {
    static const char *const names[] = $classes;
    return position >= 0 && position < ${P}_N_CLASSES ? names[position] : NULL;
}

/* A fast-math build assumes that every double is finite, and drops code that says otherwise. So
 * NaN and infinity are made and tested as bits, which pass through a volatile to stay unknown. */
static inline uint64_t ${p}_opaque_(uint64_t bits) {
#if defined(__FINITE_MATH_ONLY__) && !__FINITE_MATH_ONLY__
    return bits;
#else
    volatile uint64_t stored = bits;
    return stored;
#endif
}
static inline double ${p}_from_top_bits_(uint64_t top) {
    uint64_t bits = ${p}_opaque_(top << 48);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
static inline double ${p}_nan_(void) { return ${p}_from_top_bits_(0x7ff8); }
static inline double ${p}_infinity_(void) { return ${p}_from_top_bits_(0x7ff0); }
static inline uint64_t ${p}_magnitude_(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return ${p}_opaque_(bits) << 1 >> 1;
}
static inline int ${p}_is_nan_(double value) {
    return ${p}_magnitude_(value) > (uint64_t)0x7ff << 52;
}
static inline int ${p}_is_finite_(double value) {
    return ${p}_magnitude_(value) < (uint64_t)0x7ff << 52;
}

static inline void ${p}_add_(double *logits, int term, double value) {
    const double *coef = ${p}_coef_ + (size_t)term * ${P}_N_LOGITS;
    for (int k = 0; k < ${P}_N_LOGITS; k++) logits[k] += (value - ${p}_center_[term]) * coef[k];
}
$terms
/* Fills ${P}_N_LOGITS logits: one for two classes, else one a class. Returns 1, or 0. */
static inline int ${p}_logits(const double *row, double *out) {
    double sums[${P}_N_LOGITS] = {0};
    int valid = ${p}_add_terms_(row, sums);
    for (int k = 0; k < ${P}_N_LOGITS; k++) valid &= ${p}_is_finite_(sums[k]);
    for (int k = 0; k < ${P}_N_LOGITS; k++)
        out[k] = valid ? ${p}_intercept_[k] + sums[k] : ${p}_nan_();
    return valid;
}

/* Fills a logit for every class, and returns the position of the likeliest, or -1. */
static inline int ${p}_likeliest_(const double *row, double *logits) {
    int best = 0;
    logits[0] = 0;
    if (!${p}_logits(row, logits + (${P}_N_CLASSES - ${P}_N_LOGITS))) return -1;
    for (int k = 1; k < ${P}_N_CLASSES; k++) best = logits[k] > logits[best] ? k : best;
    return best;
}

/* The position of the likeliest class, or -1. */
static inline int ${p}_predict(const double *row) {
    double logits[${P}_N_CLASSES];
    return ${p}_likeliest_(row, logits);
}

/* Fills ${P}_N_CLASSES probabilities. Returns 1, or 0. */
static inline int ${p}_probabilities(const double *row, double *out) {
    double logits[${P}_N_CLASSES], total = 0;
    int best = ${p}_likeliest_(row, logits);
    for (int k = 0; k < ${P}_N_CLASSES; k++) {
        out[k] = best < 0 ? ${p}_nan_() : exp(logits[k] - logits[best]);
        total += out[k];
    }
    for (int k = 0; k < ${P}_N_CLASSES; k++) out[k] /= total;
    return best >= 0;
}
$binary
#endif
"""

_BINARY = """
/* The probability of the second class, or NaN. */
static inline double ${p}_probability(const double *row) {
    double both[2];
    ${p}_probabilities(row, both);
    return both[1];
}
"""

_PLAIN_TERMS = """
static inline int ${p}_add_terms_(const double *row, double *logits) {
    for (int term = 0; term < ${P}_N_TERMS; term++) ${p}_add_(logits, term, row[term]);
    return 1;
}
"""

# `_data/encoding.py` defines the variables, the products and the two steps. Main effects are added
# as their variables are read, and each interaction is a statement of its own. A general loop over
# the products would make a call about 40% slower.
_TABLE_TERMS = """
enum { ${p}_number_kind_, ${p}_level_kind_, ${p}_is_missing_kind_ };
enum { ${p}_no_term_ = $no_term, ${p}_unseen_ = $unseen };
enum { ${p}_n_variables_ = $n_variables };

/* A variable reads one column, and gives a slot and a value. Variable i reads column i, and any
 * further ones are derived from a column. The terms of its main effect begin at `start`. Its
 * levels are sorted, from `first` to `last`. */
static const struct ${p}_variable_ {
    int kind, column, start, missing_slot, first, last;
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

/* The slot of a level, which is negative for the reference and for an unseen one. */
static inline int ${p}_slot_(const struct ${p}_variable_ *variable, double value) {
    int low = variable->first, high = variable->last;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (${p}_levels_[middle].value < value) low = middle + 1;
        else if (${p}_levels_[middle].value > value) high = middle;
        else return ${p}_levels_[middle].slot;
    }
    return ${p}_unseen_;
}

static inline int ${p}_add_terms_(const double *row, double *logits) {
    double values[${p}_n_variables_];
    int slots[${p}_n_variables_];
    for (int at = 0; at < ${p}_n_variables_; at++) {
        const struct ${p}_variable_ *variable = ${p}_variables_ + at;
        double cell = row[variable->column];
        int missing = ${p}_is_nan_(cell), slot = 0;
        if (missing && !${p}_allows_missing_) return 0;
        if (missing && variable->missing_slot == ${p}_unseen_ && !${p}_allows_unseen_) return 0;
        if (variable->kind == ${p}_number_kind_) {
            values[at] = missing ? variable->fill : cell;
        } else if (variable->kind == ${p}_level_kind_) {
            values[at] = 1;
            slot = missing ? variable->missing_slot : ${p}_slot_(variable, cell);
            if (slot == ${p}_unseen_ && !missing && !(${p}_allows_unseen_ && ${p}_is_finite_(cell)))
                return 0;
        } else {
            values[at] = 1;
            slot = missing ? 0 : (int)${p}_no_term_;
        }
        slots[at] = slot;
        if (slots[at] >= 0) ${p}_add_(logits, variable->start + slots[at], values[at]);
    }$interactions
    return 1;
}
"""


def to_c(model: LinearModel, path: Path | None, prefix: str) -> str:
    """The header's text, which is also written to `path` if that is given."""
    if not (isinstance(prefix, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix)):
        raise ValueError(
            f"prefix must be a C identifier that starts with a letter, not {prefix!r}."
        )
    schema = model.schema
    names = {"p": prefix, "P": prefix.upper()}
    if schema.is_plain:
        terms = Template(_PLAIN_TERMS).substitute(names)
    else:
        terms = Template(_TABLE_TERMS).substitute(names, **_tables(schema.encoding, prefix))
    header = Template(_HEADER).substitute(
        names,
        n_columns=schema.n_features,
        n_classes=len(model.classes),
        n_outputs=len(model.coef),
        n_terms=schema.n_terms,
        column_constants="".join(
            f",\n    {prefix.upper()}_COLUMN_{name} = {at}"
            for at, name in enumerate(_identifiers(schema.feature_names or ()))
        ),
        intercept=_braces(map(_number, model.intercept.tolist())),
        center=_braces(map(_number, model.center.tolist())),
        coef=_braces(map(_number, model.coef.T.ravel().tolist())),
        classes=_braces(_literal(_utf8(label)) for label in model.classes),
        terms=terms,
        binary=Template(_BINARY).substitute(names) if len(model.classes) == 2 else "",
    )
    if path is not None:
        write_atomically(path, header.encode())
    return header


def _tables(encoding: Encoding, prefix: str) -> dict[str, Any]:
    """The values of the placeholders in `_TABLE_TERMS`."""
    variables: list[str] = []
    levels: list[str] = []
    for at, variable in enumerate(encoding.variables):
        first = len(levels)
        levels += _levels(variable)
        variables.append(
            f"{{{prefix}_{variable.kind}_kind_, {variable.column}, "
            f"{encoding.main_effects[at].start}, {variable.missing_slot}, "
            f"{first}, {len(levels)}, {_number(variable.fill)}}}"
        )
    interactions = [each for each in encoding.products if len(each.variables) > 1]
    return {
        "no_term": NO_TERM,
        "unseen": UNSEEN,
        "n_variables": len(variables),
        "variables": _braces(variables, 1),
        "levels": _braces(levels or ["{NULL, 0, 0}"], 1),
        "interactions": "".join(_interaction(each, encoding, prefix) for each in interactions),
        "allows_missing": int(encoding.allows_missing),
        "allows_unseen": int(encoding.allows_unseen),
    }


def _interaction(product: Product, encoding: Encoding, prefix: str) -> str:
    """The statement that adds a product to the logits.

    A number's slot and a level's value are constants, so they are left out.
    """
    tests, term, values = [], [str(product.start)], []
    for at, stride in zip(product.variables, product.strides, strict=True):
        if encoding.variables[at].kind == "number":
            values.append(f"values[{at}]")
        else:
            tests.append(f"slots[{at}] >= 0")
            term.append(f"slots[{at}] * {stride}")
    condition = f"if ({' && '.join(tests)}) " if tests else ""
    return f"\n    {condition}{prefix}_add_(logits, {' + '.join(term)}, {' * '.join(values) or 1});"


def _levels(variable: Variable) -> list[str]:
    """Text is searched in the order of its bytes, and stands in a row as its rank."""
    slots = exported_levels(variable)
    if not any(isinstance(level, str) for level in slots):
        return [f"{{NULL, {_number(level)}, {slot}}}" for level, slot in sorted(slots.items())]
    texts = sorted((_utf8(level), slot) for level, slot in slots.items())
    return [f"{{{_literal(text)}, {rank}, {slot}}}" for rank, (text, slot) in enumerate(texts)]


def _identifiers(names: Iterable[str]) -> list[str]:
    """A different C identifier for each name."""
    found: dict[str, None] = {}
    for at, name in enumerate(names):
        identifier = "_".join(re.findall(r"[A-Za-z0-9]+", name)).upper() or str(at)
        while identifier in found:
            identifier += f"_{at}"
        found[identifier] = None
    return list(found)


def _utf8(label: Any) -> bytes:
    text = label if isinstance(label, bytes) else str(label).encode(errors="surrogatepass")
    if b"\0" in text:
        raise ValueError(f"{label!r} holds a NUL character, which a C string cannot.")
    return text


def _literal(text: bytes) -> str:
    """A C string, with an octal escape for each byte that could end it or form a trigraph."""
    return '"' + re.sub(rb"[^\w .,:+-]", lambda odd: b"\\%03o" % odd[0][0], text).decode() + '"'


def _number(value: float) -> str:
    return repr(float(value)) if isfinite(value) else "-" * (value < 0) + "HUGE_VAL"


def _braces(items: Iterable[str], per_line: int = 4) -> str:
    texts = list(items) or ["0"]  # C has no empty arrays.
    lines = (", ".join(texts[at : at + per_line]) for at in range(0, len(texts), per_line))
    return "{\n    " + ",\n    ".join(lines) + "\n}"
