"""A fitted schema's attributes in the words of a formula. None of this needs formulaic."""

from __future__ import annotations

import re

from fastlogit._data.formulas import Effect, Operand, meaning_of, read_call
from fastlogit._data.schema import Attribute, Schema


def effects_of(schema: Schema) -> tuple[Effect, ...]:
    """One for each attribute, in order."""
    operands = [
        Operand(each.name, each.name, as_levels=each.levels is not None)
        if each.transform is None
        else read_call(each.name)
        for each in schema.operands()
    ]
    return tuple(tuple(operands[at] for at in each.operands) for each in schema.attributes())


def attributes_spelt(schema: Schema, text: str) -> list[Attribute]:
    """The attribute that some text means, however it is spelt, or none.

    A column's name means the main effects of its functions, if it has none of its own.
    """
    columns = {each.name for each in schema.all_features()}
    parts = [text] if text in columns else re.findall(r"(?:`[^`]*`|[^:`])+", text)
    try:
        wanted = tuple(Operand(p, p) if p in columns else read_call(p) for p in parts)
    except ValueError:
        return []
    if len(meaning_of(wanted)) < len(wanted):
        return []
    pairs = list(zip(schema.attributes(), effects_of(schema), strict=True))
    same = [
        each
        for each, effect in pairs
        if len(effect) == len(wanted) and meaning_of(effect) == meaning_of(wanted)
    ]
    return same or [each for each, (first, *more) in pairs if not more and first.column == text]
