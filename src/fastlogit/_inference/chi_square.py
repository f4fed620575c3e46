"""The result of a χ² test."""

from __future__ import annotations

from typing import NamedTuple

from fastlogit._inference.distributions import chi2_p_value
from fastlogit._inference.report import printable
from fastlogit._public import public


class _ChiSquareFields(NamedTuple):
    statistic: float
    df: int
    p_value: float


@public
class ChiSquare(_ChiSquareFields):
    """The result of a χ² test. It unpacks as (statistic, df, p_value).

    Attributes
    ----------
    statistic : float
    df : int
        The degrees of freedom.
    p_value : float
    hypothesis : str
        What was tested.

    Examples
    --------
    >>> import fastlogit as fl
    >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
    >>> model.wald_test("dose").df
    1
    """

    hypothesis = ""

    def __str__(self) -> str:
        figures = f"chi2 = {self.statistic:.6g} on {self.df} df, p = {self.p_value:.4g}"
        return f"{printable(self.hypothesis)}: {figures}" if self.hypothesis else figures


def chi_square(statistic: float, df: int, hypothesis: str = "") -> ChiSquare:
    statistic = 0.0 if statistic < 0 else float(statistic)
    test = ChiSquare(statistic, df, chi2_p_value(statistic, df))
    test.hypothesis = hypothesis
    return test
