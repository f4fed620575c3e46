"""A model as a self-contained header for C99 and C++."""

from __future__ import annotations

import re
from collections.abc import Iterable
from string import Template

import numpy as np

from fastlogit._serving.c_terms import table_terms
from fastlogit._serving.c_text import braces, literal, number, utf8
from fastlogit._serving.files import Path, write_atomically
from fastlogit._serving.linear_model import LinearModel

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
    ${P}_N_TERMS = $n_terms$column_constants,
    ${p}_n_sums_ = $n_sums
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
    for (int k = 0; k < ${P}_N_LOGITS; k++)
        logits[k] += (value - ${p}_center_[term]) * coef[k];$add_to_checks
}
$terms
/* After the logits, `sums` has a pair for each check: a sum, and the size that it may have. */
static inline int ${p}_sums_(const double *row, double *sums) {
    int valid = ${p}_add_terms_(row, sums);
    for (int k = 0; k < ${P}_N_LOGITS; k++) valid &= ${p}_is_finite_(sums[k]);
    return valid;
}

/* Fills ${P}_N_LOGITS logits: one for two classes, else one a class. Returns 1, or 0. */
static inline int ${p}_logits(const double *row$offset_parameter, double *out) {
    double sums[${p}_n_sums_] = {$offset};
    int valid = ${p}_sums_(row, sums);
    for (int k = 0; k < ${P}_N_LOGITS; k++)
        out[k] = valid ? ${p}_intercept_[k] + sums[k] : ${p}_nan_();
    return valid;
}
$predictions
#endif
"""

_ADD_TO_CHECKS = """
    static const double checks[] = $checks;
    for (int k = ${P}_N_LOGITS; k < ${p}_n_sums_; k += 2) {
        const double *check = checks + term * $n_checks + (k - ${P}_N_LOGITS);
        logits[k] += (value - ${p}_center_[term]) * check[0];
        logits[k + 1] += fabs(value - ${p}_center_[term]) * check[1];
    }"""

_CHOICE = """
/* Whether the fit's data determine the chances among `count` rows: 0 if they rest on an aliased or
 * a diverging term, or if a row is refused. */
static inline int ${p}_is_determined(const double *const *rows, int count) {
    double ends[${p}_n_sums_] = {0};
    int valid = 1;
    for (int at = 0; at < count; at++) {
        double sums[${p}_n_sums_] = $first_sums;
        valid &= ${p}_sums_(rows[at], sums);
        for (int k = 1; k + 1 < ${p}_n_sums_; k += 2) {
            double low = sums[k] - sums[k + 1], high = sums[k] + sums[k + 1];
            if (!at || low > ends[k]) ends[k] = low;
            if (!at || high < ends[k + 1]) ends[k + 1] = high;
            valid &= ends[k] <= ends[k + 1];
        }
    }
    return valid;
}

/* Fills the chance that each of `count` rows is the one chosen among them. Returns the position of
 * the likeliest, or -1 if any is refused. */
static inline int ${p}_choice(const double *const *rows, int count$offsets_parameter, double *out) {
    int best = 0, valid = count > 0;
    for (int at = 0; at < count; at++) valid &= ${p}_logits(rows[at]$offsets_argument, out + at);
    if (!valid) {
        for (int at = 0; at < count; at++) out[at] = ${p}_nan_();
        return -1;
    }
    for (int at = 1; at < count; at++) best = out[at] > out[best] ? at : best;
    double highest = out[best], total = 0;
    for (int at = 0; at < count; at++) total += out[at] = exp(out[at] - highest);
    for (int at = 0; at < count; at++) out[at] /= total;
    return best;
}
"""

_CLASSES = """
/* Whether the fit's data determine the row's logits: 0 if they rest on an aliased or a diverging
 * term, or if the row is refused. */
static inline int ${p}_is_determined(const double *row) {
    double sums[${p}_n_sums_] = $first_sums;
    int valid = ${p}_sums_(row, sums);
    for (int k = ${P}_N_LOGITS; k < ${p}_n_sums_; k += 2) valid &= fabs(sums[k]) <= sums[k + 1];
    return valid;
}

/* Fills a logit for every class, and returns the position of the likeliest, or -1. */
static inline int ${p}_likeliest_(const double *row$offset_parameter, double *logits) {
    int best = 0;
    logits[0] = 0;
    if (!${p}_logits(row$offset_argument, logits + (${P}_N_CLASSES - ${P}_N_LOGITS))) return -1;
    for (int k = 1; k < ${P}_N_CLASSES; k++) best = logits[k] > logits[best] ? k : best;
    return best;
}

/* The position of the likeliest class, or -1. */
static inline int ${p}_predict(const double *row$offset_parameter) {
    double logits[${P}_N_CLASSES];
    return ${p}_likeliest_(row$offset_argument, logits);
}

/* Fills ${P}_N_CLASSES probabilities. Returns 1, or 0. */
static inline int ${p}_probabilities(const double *row$offset_parameter, double *out) {
    double logits[${P}_N_CLASSES], total = 0;
    int best = ${p}_likeliest_(row$offset_argument, logits);
    for (int k = 0; k < ${P}_N_CLASSES; k++) {
        out[k] = best < 0 ? ${p}_nan_() : exp(logits[k] - logits[best]);
        total += out[k];
    }
    for (int k = 0; k < ${P}_N_CLASSES; k++) out[k] /= total;
    return best >= 0;
}
"""

_BINARY = """
/* The probability of the second class, or NaN. */
static inline double ${p}_probability(const double *row$offset_parameter) {
    double both[2];
    ${p}_probabilities(row$offset_argument, both);
    return both[1];
}
"""

_PLAIN_TERMS = """
static inline int ${p}_add_terms_(const double *row, double *logits) {
    for (int term = 0; term < ${P}_N_TERMS; term++) ${p}_add_(logits, term, row[term]);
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
    # A model with an offset takes it after the row, so a call that forgets it does not compile.
    names = {
        "p": prefix,
        "P": prefix.upper(),
        "offset_parameter": ", double offset" if schema.offset_sign else "",
        "offset_argument": ", offset" if schema.offset_sign else "",
        "offset": {-1: "-offset", 0: "0", 1: "offset"}[schema.offset_sign],
        "offsets_parameter": ", const double *offsets" if schema.offset_sign else "",
        "offsets_argument": ", offsets[at]" if schema.offset_sign else "",
    }
    checks, add_to_checks = np.empty((0, 1 + schema.n_terms)), ""
    if model.checks is not None:
        checks = model.checks[model.checks.any(axis=(1, 2))].reshape(-1, 1 + schema.n_terms)
        table = braces(map(number, checks[:, 1:].T.ravel().tolist()))
        add_to_checks = Template(_ADD_TO_CHECKS).substitute(
            names, checks=table, n_checks=len(checks)
        )
    names["first_sums"] = braces(map(number, [0.0] * len(model.coef) + checks[:, 0].tolist()))
    predictions = _CHOICE if model.is_choice else _CLASSES + _BINARY * (len(model.classes) == 2)
    if schema.is_plain:
        terms = Template(_PLAIN_TERMS).substitute(names)
    else:
        terms = table_terms(schema.encoding, prefix)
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
        intercept=braces(map(number, model.intercept.tolist())),
        center=braces(map(number, model.center.tolist())),
        coef=braces(map(number, model.coef.T.ravel().tolist())),
        classes=braces(literal(utf8(label)) for label in model.classes),
        terms=terms,
        n_sums=len(model.coef) + len(checks),
        add_to_checks=add_to_checks,
        predictions=Template(predictions).substitute(names),
    )
    if path is not None:
        write_atomically(path, header.encode())
    return header


def _identifiers(names: Iterable[str]) -> list[str]:
    """A different C identifier for each name."""
    found: dict[str, None] = {}
    for at, name in enumerate(names):
        identifier = "_".join(re.findall(r"[A-Za-z0-9]+", name)).upper() or str(at)
        while identifier in found:
            identifier += f"_{at}"
        found[identifier] = None
    return list(found)
