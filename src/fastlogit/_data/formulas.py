"""A formula's text as plain data. Nothing in it is ever evaluated.

formulaic expands the operators into terms. Each function call in them is then read from its syntax
tree, which may hold only the known functions, one column and literal numbers.
"""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from math import inf, isfinite
from typing import Any, NamedTuple, TypeAlias

from fastlogit._data.encoding import MOST_OPERANDS
from fastlogit._data.transforms import Step

# Each function, as the error for an unknown one lists it.
USAGE = {
    "C": "C(x)",
    "log": "log(x)",
    "log1p": "log1p(x)",
    "sqrt": "sqrt(x)",
    "clip": "clip(x, low, high)",
    "I": "I(x**power)",
    "poly": "poly(x, degree)",
    "ns": "ns(x, df) or ns(x, knots=[...])",
    "cut": "cut(x, count) or cut(x, [edges])",
}
# What takes the place of these functions of R and patsy.
_INSTEAD = {
    "cbind": "put the successes left of '~', and pass trials= to fit",
    "offset": "pass offset= to fit",
    "factor": "write C(x)",
    "as.factor": "write C(x)",
    "Q": "put the name between backticks",
}
_KEYWORD = "|".join(word for word in keyword.kwlist if word.islower())
_ARGUMENTS = {
    "clip": ("low", "high"),
    "poly": ("degree",),
    "ns": ("df", "knots"),
    "cut": ("count", "edges"),
}
# The least and the most that a function's count may be. Beyond degree 10, sums of powers lose more
# than four digits. The other two limits are chosen, far above any use, to catch a slip.
_COUNTS = {"poly": (1, 10), "ns": (1, 100), "cut": (2, 1000)}


class Basis(NamedTuple):
    """A call of `poly`, `ns` or `cut`, which gives several terms."""

    function: str
    size: int = 0  # The degree, the degrees of freedom or the number of bins, or else 0.
    points: tuple[float, ...] = ()  # The knots or edges, if the formula gives them.


class Operand(NamedTuple):
    """A column, or a function of one."""

    name: str  # The column's name, or the function's text.
    column: str
    steps: tuple[Step, ...] = ()
    basis: Basis | None = None
    as_levels: bool = False

    @property
    def is_derived(self) -> bool:
        return bool(self.steps or self.basis)

    @property
    def meaning(self) -> tuple[Any, ...]:
        """What two spellings share, such as `log(x)` and `np.log(x)`, or `x` and `C(x)`."""
        return self.column, self.steps, self.basis

    def text(self) -> str:
        if self.is_derived:
            return self.name
        return f"C({quote(self.column)})" if self.as_levels else quote(self.column)


Effect: TypeAlias = tuple[Operand, ...]  # A main effect has one operand, and a cross has several.


class Formula(NamedTuple):
    effects: tuple[Effect, ...]
    response: str | None = None
    has_intercept: bool = True
    absorbed: tuple[str, ...] = ()  # The columns after `|`.
    named: tuple[str, ...] = ()  # The bare names right of `~`, even those that `-` takes away.

    def operands(self) -> list[Operand]:
        return [operand for effect in self.effects for operand in effect]

    def text(self) -> str:
        right = " + ".join(":".join(each.text() for each in effect) for effect in self.effects)
        left = "" if self.response is None else f"{quote(self.response)} "
        absorbed = f" | {' + '.join(map(quote, self.absorbed))}" if self.absorbed else ""
        return f"{left}~ {right or 1}{'' if self.has_intercept else ' - 1'}{absorbed}"


def quote(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def meaning_of(effect: Effect) -> frozenset[Any]:
    """What is the same for `a:b` and `b:C(a)`."""
    return frozenset(operand.meaning for operand in effect)


def distinct(effects: Iterable[Effect]) -> tuple[Effect, ...]:
    """Each effect once, in its first spelling."""
    found: dict[frozenset[Any], Effect] = {}
    for effect in effects:
        found.setdefault(meaning_of(effect), effect)
    return tuple(found.values())


def outline_formula(formula: Any) -> Formula:
    """A formula before X is known, for its response, its intercept and its absorbed columns."""
    if not isinstance(formula, str):
        raise ValueError(f"formula must be text, such as 'y ~ a + log(b)', not {formula!r:.60}.")
    return parse_formula(formula, ("x0",))


def check_formula(formula: Any, may_absorb: bool = False, **other_ways: Any) -> None:
    """Refuse a faulty formula, or one beside the other parameters that choose terms."""
    if (absorbed := outline_formula(formula).absorbed) and not may_absorb:
        raise ValueError(
            f"The formula absorbs {', '.join(absorbed)} after '|', which this model cannot do. "
            f"Give it terms instead, with + C({quote(absorbed[0])})."
        )
    for name, value in other_ways.items():
        if value is not None:
            raise ValueError(f"formula= and {name}= both choose the terms. Pass only one.")


@lru_cache(maxsize=32)  # Parsing takes a millisecond, and is asked for with every batch.
def parse_formula(text: str, columns: tuple[str, ...]) -> Formula:
    """`columns` are those that a dot stands for, less the response and the absorbed ones."""
    (left, right, *others), named = _expand(text, columns)
    if len(others) > 1:
        raise ValueError(f"The formula {text!r} has more than one '|'.")
    responses = _plain_names(left, "Left of '~'")
    if len(responses) > 1:
        raise ValueError(f"The formula {text!r} has more than one column left of '~'.")
    absorbed = _plain_names([term for part in others for term in part if term], "After '|'")
    if set(absorbed) & set(columns):
        return parse_formula(text, tuple(name for name in columns if name not in absorbed))
    effects = [tuple({each.meaning: each for each in term}.values()) for term in right if term]
    if any(len(effect) > MOST_OPERANDS for effect in effects):
        raise ValueError(f"The formula crosses more than {MOST_OPERANDS} columns in one term.")
    # Another spelling of the same effect may be the one that says that a column holds levels.
    levels = {each.column for term in right for each in term if each.as_levels}
    effects = [
        tuple(each._replace(as_levels=each.column in levels) for each in effect)
        for effect in effects
    ]
    return Formula(
        effects=distinct(sorted(effects, key=len)),
        response=responses[0] if responses else None,
        has_intercept=() in right,
        absorbed=absorbed,
        named=tuple(name for name in named if name not in responses),
    )


class _StandIns(dict[str, str]):
    """Identifiers for the names that formulaic would misread, such as `1`, `class` or `log(x)`."""

    def hide(self, name: str) -> str:
        if re.fullmatch(r"[\w.]*[^\W\d][\w.]*", name) and not keyword.iskeyword(name):
            return name
        return self.setdefault(name, f"_quoted_{len(self)}_")

    def hide_in(self, text: str) -> str:
        def replace(match: re.Match[str]) -> str:
            name = match[2] or match[1]
            return match[0] if self.hide(name) == name else self[name]

        return re.sub(rf"`([^`]*)`|(?<![\w.%])({_KEYWORD})(?![\w.])", replace, text)

    def reveal(self, text: str, quoted: bool) -> str:
        names = list(self) if "_quoted_" in text else []
        return re.sub(
            r"\b_quoted_(\d+)_\b",
            lambda match: f"`{names[int(match[1])]}`" if quoted else names[int(match[1])],
            text,
        )


def _expand(text: str, columns: Sequence[str]) -> tuple[list[list[Effect]], list[str]]:
    """The terms left of `~`, right of it and after each `|`, and all the text's bare names.

    The intercept is the term ().
    """
    try:
        from formulaic.errors import FormulaicError
        from formulaic.parser import DefaultFormulaParser
    except ImportError as error:
        raise ImportError(
            "formula= needs the formulaic package: pip install 'fastlogit[formula]'"
        ) from error
    stand_ins, parser = _StandIns(), DefaultFormulaParser()
    hidden = stand_ins.hide_in(text)
    context = {"__formulaic_variables_available__": list(map(stand_ins.hide, columns))}
    try:
        parsed: Any = parser.get_terms(hidden, context=context)
        tokens = [(each.token, each.kind.value) for each in parser.get_tokens(hidden)]
    except (FormulaicError, SyntaxError, TypeError, ValueError, IndexError) as error:
        cause = stand_ins.reveal((str(error).splitlines() or [""])[0], quoted=False)
        raise ValueError(f"The formula {text!r:.200} cannot be read: {cause}") from None
    for (base, kind), (operator, _) in pairwise(tokens):
        if kind in ("name", "python") and operator in ("**", "^"):
            base = stand_ins.reveal(base, quoted=True)
            raise ValueError(
                f"In a formula, {operator} crosses terms, so it leaves {base} as it is. For a "
                f"power, write I({base}**2)."
            )
    left, right = (parsed.lhs, parsed.rhs) if "lhs" in parsed else ((), parsed.root)
    if left and isinstance(left, tuple):
        raise ValueError(f"The formula {text!r} has a '|' left of '~'.")
    parts = (left, *right) if isinstance(right, tuple) else (left, right)
    terms = [[_effect(term, stand_ins) for term in part] for part in parts]
    return terms, [stand_ins.reveal(name, quoted=False) for name, kind in tokens if kind == "name"]


def _effect(term: Any, stand_ins: _StandIns) -> Effect:
    operands = []
    for factor in term.factors:
        kind = factor.eval_method.value
        text = stand_ins.reveal(factor.expr, quoted=kind != "lookup")
        if kind == "literal" and text != "1":
            raise ValueError(f"The formula has the constant {text}, where it needs a column.")
        if kind != "literal":
            operands.append(Operand(text, text) if kind == "lookup" else read_call(text))
    return tuple(operands)


def _plain_names(terms: list[Effect], place: str) -> tuple[str, ...]:
    for term in terms:
        if len(term) != 1 or term[0].is_derived:
            found = ":".join(each.name for each in term) or "1"
            raise ValueError(f"{place} a formula takes only the name of a column, not {found!r}.")
    return tuple(term[0].column for term in terms)


def read_call(text: str) -> Operand:
    """A function of a column, from its text. This needs no formulaic."""
    quoted: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        quoted[name := f"_quoted_{len(quoted)}_"] = match[1]
        return name

    try:
        tree = ast.parse(re.sub("`([^`]*)`", stand_in, text).strip(), mode="eval").body
        operand = _read(tree)
    except (SyntaxError, ValueError, OverflowError) as error:
        raise ValueError(f"The formula cannot use {text!r}: {error}.") from None
    column = quoted.get(operand.column, operand.column)
    return operand._replace(name=text if operand.is_derived else column, column=column)


def _read(node: ast.expr) -> Operand:
    """Errors are phrases, for `read_call` to complete."""
    if (column := _dotted(node)) is not None:
        return Operand(column, column)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
        if not (power := _number(node.right)) or not isfinite(power):
            raise ValueError("a power must be a finite number other than 0")
        return _with_step(node.left, Step("power", (power,)))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
        raise ValueError(f"write a power as {USAGE['I']}")
    known = f"a term is a column, or one of {', '.join(USAGE.values())}"
    if not isinstance(node, ast.Call):
        raise ValueError(f"{known}. Compute anything else as a column of X")
    function = re.sub(r"^(np|numpy)\.(?=log|sqrt|clip)", "", _dotted(node.func) or "")
    if function not in USAGE:
        advice = _INSTEAD.get(function, known)
        raise ValueError(f"the function {ast.unparse(node.func)} is unknown; {advice}")
    names = _ARGUMENTS.get(function, ())
    given = dict(zip(names, node.args[1:], strict=False))
    given |= {each.arg: each.value for each in node.keywords if each.arg in names}
    n_wanted = 2 if function == "clip" else min(1, len(names))
    if not node.args or not len(node.args) - 1 + len(node.keywords) == len(given) == n_wanted:
        advice = ", and choose its reference level with Logit(reference=)" * (function == "C")
        raise ValueError(f"write it as {USAGE[function]}{advice}")
    inner = node.args[0]
    if function == "I":
        return _read(inner)
    if function == "C":
        if _read(inner).is_derived:
            raise ValueError("C takes the name of a column")
        return _read(inner)._replace(as_levels=True)
    if function in _COUNTS:
        return _number_operand(inner)._replace(basis=_basis(function, *given.popitem()))
    if function != "clip":
        return _with_step(inner, Step(function))
    low, high = _number(given["low"], -inf), _number(given["high"], inf)
    if not low < high:
        raise ValueError("low must be below high")
    return _with_step(inner, Step("clip", (low, high)))


def _dotted(node: ast.expr) -> str | None:
    """A name, which may hold dots as R's often do."""
    if isinstance(node, ast.Attribute) and (start := _dotted(node.value)) is not None:
        return f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _number_operand(node: ast.expr) -> Operand:
    operand = _read(node)
    if operand.basis or operand.as_levels:
        raise ValueError("C, poly, ns and cut cannot stand inside another function")
    return operand


def _with_step(node: ast.expr, step: Step) -> Operand:
    operand = _number_operand(node)
    return operand._replace(steps=(*operand.steps, step))


def _number(node: ast.expr, if_none: float | None = None) -> float:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd):
        return _number(node.operand) * (-1 if isinstance(node.op, ast.USub) else 1)
    if isinstance(node, ast.Constant):
        if isinstance(node.value, int | float) and not isinstance(node.value, bool):
            return float(node.value)
        if node.value is None and if_none is not None:
            return if_none
    raise ValueError(f"{ast.unparse(node)} must be a number, written out")


def _basis(function: str, argument: str, node: ast.expr) -> Basis:
    least, most = _COUNTS[function]
    if isinstance(node, ast.List | ast.Tuple) and function != "poly":
        points = tuple(map(_number, node.elts))
        if not 0 < len(points) < most or not all(a < b for a, b in pairwise((-inf, *points, inf))):
            raise ValueError(f"the list must hold 1 to {most - 1} finite numbers, in rising order")
        return Basis(function, points=points)
    if argument in ("knots", "edges"):
        raise ValueError(f"{argument} must be a list of numbers")
    if not least <= (count := _number(node)) <= most or not count.is_integer():
        raise ValueError(f"{argument} must be a whole number from {least} to {most}")
    return Basis(function, size=int(count))
