"""Logistic regression whose penalty is chosen by cross-validation."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, ClassVar, Self

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._estimators.base import LinearClassifier
from fastlogit._estimators.fitting import (
    fitted_state,
    make_goal,
    progress_bar,
    warn_unless_converged,
)
from fastlogit._estimators.folds import fold_blocks, split_rows
from fastlogit._estimators.parameters import (
    check_choice,
    check_count,
    check_flag,
    check_number,
    check_threads,
)
from fastlogit._estimators.saved_state import BATCH_FIT, Saved
from fastlogit._estimators.training import read_training, with_class_weight
from fastlogit._solvers.minimize import SOLVERS
from fastlogit._solvers.path import choose_alphas, follow_path
from fastlogit._sources.source import Block
from fastlogit._typing import Floats


class LogisticRegressionCV(LinearClassifier):
    """`LogisticRegression` with the `alpha` and `l1_ratio` that give the least held-out log loss.

    Parameters
    ----------
    alphas : the values to try, or how many to take from the data; None for 10 to 30 of those.
    l1_ratios : one value, or several.
    cv : a number of stratified folds, a scikit-learn splitter, or (train, test) pairs of rows.
    random_state : seeds the folds, when `cv` is a number.

    The others are those of `LogisticRegression`.

    Attributes
    ----------
    alpha_, l1_ratio_ : the best pair. `coef_` and the rest are its fit to all rows.
    l1_ratios_, alphas_ : the grid; for each ratio, a line of alphas from strong to weak.
    coefs_path_, intercepts_path_ : the fits to all rows, indexed [ratio, alpha] before the rest.
    scores_ : the mean held-out log loss, indexed [ratio, alpha, fold].
    """

    alpha_: float
    l1_ratio_: float
    alphas_: Floats
    l1_ratios_: Floats
    coefs_path_: Floats
    intercepts_path_: Floats
    scores_: Floats
    n_iter_: int
    converged_: bool
    history_: Floats

    _saved: ClassVar[dict[str, Saved]] = {
        **BATCH_FIT,
        "alpha": Saved("alpha_", float, low=0),
        "l1_ratio": Saved("l1_ratio_", float, low=0, high=1),
        "l1_ratios": Saved("l1_ratios_", float, ("ratios",), low=0, high=1),
        "alphas": Saved("alphas_", float, ("ratios", "alphas"), low=0),
        "coefs_path": Saved("coefs_path_", float, ("ratios", "alphas", "outputs", "terms")),
        "intercepts_path": Saved("intercepts_path_", float, ("ratios", "alphas", "outputs")),
        "scores": Saved("scores_", float, ("ratios", "alphas", None)),
    }

    def __init__(
        self,
        *,
        alphas: Any = None,
        l1_ratios: Any = 0.0,
        cv: Any = 5,
        random_state: Any = 0,
        solver: str = "auto",
        fit_intercept: bool = True,
        class_weight: Any = None,
        tol: float = 1e-8,
        max_iter: int = 10_000,
        categorical: Any = None,
        interactions: Any = None,
        missing: str = "error",
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.cv = cv
        self.random_state = random_state
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.categorical = categorical
        self.interactions = interactions
        self.missing = missing
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, groups: Any = None
    ) -> Self:
        """Fit to an array, a sparse matrix or a table. `groups` goes to the splitter."""
        ratios = [check_number("l1_ratios", each, 0, 1) for each in _listed(self.l1_ratios)]
        solver = check_choice("solver", self.solver, SOLVERS)
        fit_intercept = check_flag("fit_intercept", self.fit_intercept)
        goal = make_goal(self.tol, self.max_iter)
        n_threads = check_threads(self.n_threads)
        check_alignment(X=X, groups=groups)
        training = read_training(X, y, sample_weight, offset, self._table_options(), n_threads)
        block = with_class_weight(training, self.class_weight).source
        assert isinstance(block, Block)
        grid = self._grid(block, ratios, fit_intercept)
        unfinished: list[Any] = []

        def fits(source: Block) -> Any:
            for ratio, alphas in zip(ratios, grid, strict=True):
                for fit in follow_path(source, alphas, ratio, fit_intercept, goal, solver):
                    if not fit[1].converged:
                        unfinished[:] = [fit]
                    if bar is not None:
                        bar.update()
                    yield fit

        with progress_bar("fits") if self.verbose else nullcontext() as bar:
            losses = []
            splits = split_rows(self.cv, block, X, y, groups, self.random_state)
            for fold, split in enumerate(splits):
                # A fold starts only from its own fits, so nothing of its held-out rows leaks in.
                kept, held_out = fold_blocks(block, training.classes, fold, split)
                weight = held_out.outline.class_weights.sum()
                losses.append(
                    [held_out.sums(each.center, fit.theta)[0] / weight for each, fit in fits(kept)]
                )
            if not losses:
                raise ValueError(
                    "cv gave no folds. A generator is used up by one fit: pass a list."
                )
            scores = np.transpose(losses)
            best = int(scores.mean(axis=1).argmin())
            path = []
            for at, (objective, solution) in enumerate(fits(block)):
                path.append(objective.coefficients(solution.theta))
                if at == best:
                    state = fitted_state(training, objective, solution)
        for objective, solution in unfinished:
            warn_unless_converged(objective, solution, training.schema, goal, solver)
        coefs, intercepts = (np.array(each) for each in zip(*path, strict=True))
        vars(self).update(
            state,
            converged_=not unfinished,
            alpha_=float(grid.flat[best]),
            l1_ratio_=ratios[best // grid.shape[1]],
            l1_ratios_=np.array(ratios),
            alphas_=grid,
            coefs_path_=coefs.reshape(grid.shape + coefs.shape[1:]),
            intercepts_path_=intercepts.reshape(*grid.shape, -1),
            scores_=scores.reshape(*grid.shape, -1).copy(),
        )
        return self

    def _grid(self, block: Block, ratios: list[float], fit_intercept: bool) -> Floats:
        if not ratios:
            raise ValueError("l1_ratios is empty.")
        if self.alphas is None or np.ndim(self.alphas) == 0:
            count = (
                None if self.alphas is None else check_count("alphas, if not a list,", self.alphas)
            )
            return choose_alphas(block, ratios, fit_intercept, count)
        alphas = [check_number("alphas", each, positive=True) for each in _listed(self.alphas)]
        if not alphas:
            raise ValueError("alphas is empty.")
        return np.array([sorted(alphas, reverse=True)] * len(ratios))


def _listed(values: Any) -> list[Any]:
    return list(np.ravel(values).tolist())
