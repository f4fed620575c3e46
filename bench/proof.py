"""Fit hard problems, and judge each fit's claims by the oracle. See README.md."""

import argparse
import re
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import accuracy
import hard_problems
import numpy as np
import oracle
from oracle_algebra import independent_columns
from oracle_separation import separated
from scipy import sparse

import fastlogit as fl

WRONG = (
    "silently wrong",
    "gap_ below the true gap",
    "converged_ at odds with gap_",
    "unconverged without a warning",
    "false separation",
    "missed separation",
    "separated, and short of the infimum",
    "false aliasing",
    "missed aliasing",
    "error",
)
NOTED = ("warned", "warned, naming no column", "optimum undecided", "separation undecided")
LOGIT_TOLERANCE = 1e-8
# The oracle's objective is good to about 15 digits, so it cannot measure a gap below this.
RESOLUTION = 1e-13
# How far a separated fit may end above the infimum, as a share of the null loss.
SEPARATED_TOLERANCE = 1e-6
# The manual drops a term that keeps under 1e-11 of its sum of squares. This is well clear of that.
CLEARLY_INDEPENDENT = 1e-8


@dataclass
class Verdict:
    seed: int
    description: str
    estimator: str
    findings: dict = field(default_factory=dict)  # From a name in WRONG or NOTED to its detail.
    messages: list = field(default_factory=list)
    n_iter: int = 0
    seconds: float = np.nan
    judge_seconds: float = np.nan
    objective: float = np.nan
    optimum: float = np.nan
    true_gap: float = np.nan  # A lower estimate, since the oracle's optimum is attained.
    claimed_gap: float = np.nan
    separated: bool | None = False

    @property
    def wrong(self):
        return {name: detail for name, detail in self.findings.items() if name in WRONG}


def judge(seed):
    """Fit the problem of this seed. The verdict's `wrong` is empty if every claim holds."""
    case = hard_problems.draw(seed)
    verdict = Verdict(seed, str(case), case.estimator)
    model = getattr(fl, case.estimator)(**case.options, n_threads=1)
    start = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            case.fit(model)
        except Exception as error:
            verdict.findings["error"] = repr(error)
            return verdict
    verdict.seconds, verdict.n_iter = time.process_time() - start, int(np.max(model.n_iter_))
    # The warning of a column that equals y has separation's category, but is no verdict on the fit.
    said = {w.category: str(w.message) for w in caught if "equals y" not in str(w.message)}
    verdict.messages = [f"{each.category.__name__}: {each.message}" for each in caught]
    if RuntimeWarning in said:
        verdict.findings["error"] = f"RuntimeWarning: {said[RuntimeWarning]}"
    if not (np.isfinite(model.coef_).all() and np.isfinite(model.intercept_).all()):
        verdict.findings["error"] = "the coefficients are not finite"
        return verdict
    measure(case, model, said, verdict)
    check_claims(model, said, verdict)
    verdict.judge_seconds = time.process_time() - start - verdict.seconds
    return verdict


def as_problem(case, model):
    """The problem that the model solved, with a column for each of `coef_`'s."""
    X = case.X.toarray() if sparse.issparse(case.X) else case.X
    if case.levels is not None:
        names = [term for term in model.terms_ if term.startswith("group[")]
        X = np.column_stack([X, *(case.levels == name[len("group[") : -1] for name in names)])
    if case.estimator == "LogisticRegressionCV":
        penalty = model.alpha_, model.l1_ratio_
    else:
        penalty = case.options.get("alpha", 0.0), case.options.get("l1_ratio", 0.0)
    return oracle.Problem(X, case.y, *penalty, model.fit_intercept, case.sample_weight, case.offset)


def measure(case, model, said, verdict):
    """Find the true gap, and without a penalty the truth about aliasing and separation."""
    problem, coef, intercept = as_problem(case, model), model.coef_, model.intercept_
    if problem.alpha == 0:
        dropped = ~coef.any(axis=0) & (fl.CollinearityWarning in said)
        # A diverging term stays at zero if the others already make its rows certain.
        if diverging := getattr(model, "diverging_", []):
            dropped &= ~np.isin(model.terms_[-len(dropped) :], diverging)
        # SGD does not promise to leave aliased terms out.
        check_aliasing(problem, dropped, case.estimator != "SGDLogisticRegression", verdict)
        problem, coef = replace(problem, X=problem.X[:, ~dropped]), coef[:, ~dropped]
    verdict.objective = oracle.objective(problem, coef, intercept)
    if sparse.issparse(case.X):
        verdict.optimum = improve_very_wide(problem, case.X, coef[0], intercept[0])
    else:
        best = oracle.optimum(problem, coef, intercept)
        verdict.optimum = best.value
        if problem.alpha == 0:
            verdict.separated = separated(problem, best.theta)
        if not best.settled:
            verdict.findings["optimum undecided"] = ""
    excess = max(verdict.objective - verdict.optimum, 0)
    verdict.true_gap = excess / verdict.objective if excess else 0.0
    if verdict.separated:
        null = oracle.optimum(replace(problem, X=problem.X[:, :0])).value
        # A fit that says so counts among the warned.
        if (
            fl.ConvergenceWarning not in said
            and excess > max(SEPARATED_TOLERANCE, getattr(model, "tol", 0)) * null
        ):
            detail = f"by {excess / null:.2g} of the null loss"
            verdict.findings["separated, and short of the infimum"] = detail


def improve_very_wide(problem, X, coef, intercept):
    """An objective that is attained with two classes and thousands of columns, if not the least.

    The oracle moves the columns with the largest values, where any codes are, with the rest as an
    offset. Newton's method with conjugate gradients then moves all of them.
    """
    values = [oracle.objective(problem, coef, intercept)]
    block, coef = np.argsort(-np.abs(problem.X).max(axis=0))[:8], coef.copy()
    start, coef[block] = coef[block], 0
    offset = X @ coef + (0 if problem.offset is None else problem.offset)
    part = replace(problem, X=problem.X[:, block], offset=offset)
    theta = oracle.optimum(part, start, intercept).theta[0][1]
    coef[block], intercept = theta[: len(block)], theta[-1] * problem.fit_intercept
    values.append(oracle.objective(problem, coef, intercept))
    # `find_optimum` always fits an intercept, and its float64 logits must not cancel.
    if problem.fit_intercept and (abs(X) @ abs(coef) < 1e3 + 2 * abs(X @ coef)).all():
        with np.errstate(all="ignore"):
            whole = SimpleNamespace(**vars(problem), matrix=lambda: X)
            values.append(accuracy.find_optimum(whole, (coef, intercept)))
    return float(np.nanmin(values))


def check_aliasing(problem, dropped, must_drop, verdict):
    """No kept column may be an exact combination of others, and no dropped one far from it."""
    ones = np.ones((len(problem.y), int(problem.fit_intercept)))
    if must_drop and not independent_columns(np.c_[ones, problem.X[:, ~dropped]]).all():
        verdict.findings["missed aliasing"] = "the kept columns are exactly dependent"
    for j in np.flatnonzero(dropped):
        X = np.c_[problem.X[:, :j][:, ~dropped[:j]], problem.X[:, j]]
        if not independent_columns(np.c_[ones, X])[-1]:
            continue
        if problem.fit_intercept:
            X = X - X[np.abs(X).argmin(axis=0), np.arange(X.shape[1])]
        # Rows are scaled to one size, or a code in two columns would make them look alike.
        sizes = [np.unique(np.abs(column[column != 0])) for column in X.T]
        X = np.c_[ones, X / [each[len(each) // 3] if len(each) else 1 for each in sizes]]
        X /= np.maximum(np.abs(X).max(axis=1, keepdims=True), 1)
        shares = []
        for rows in (X, X * np.sqrt(problem.weight)[:, None]):
            last = np.linalg.qr(rows, mode="r")[:, -1]
            shares.append(last[-1] ** 2 / (last @ last))
        if min(shares) > CLEARLY_INDEPENDENT:
            verdict.findings["false aliasing"] = f"column {j} keeps a share of {min(shares):.2g}"


def check_claims(model, said, verdict):
    findings, tol = verdict.findings, getattr(model, "tol", LOGIT_TOLERANCE)
    claimed = verdict.claimed_gap = float(getattr(model, "gap_", np.nan))
    gaps = f"true gap {verdict.true_gap:.3g}, gap_ {claimed:.3g}"
    warned, says_separated = fl.ConvergenceWarning in said, fl.SeparationWarning in said
    if not warned and not says_separated:
        if not model.converged_:
            findings["unconverged without a warning"] = gaps
        elif verdict.true_gap > tol + RESOLUTION:
            findings["silently wrong"] = gaps
    if verdict.true_gap > claimed + RESOLUTION:
        findings["gap_ below the true gap"] = gaps
    if not np.isnan(claimed) and model.converged_ != (claimed <= tol):
        findings["converged_ at odds with gap_"] = f"converged_ {model.converged_}, {gaps}"
    if verdict.separated is None:
        findings["separation undecided"] = f"the fit says {says_separated}"
    elif says_separated != verdict.separated:
        name = "false separation" if says_separated else "missed separation"
        findings[name] = gaps + ", warned" * warned
    if warned:
        findings["warned"] = gaps
        if not re.search(r"\b(x\d+|group|column \d+)\b", said[fl.ConvergenceWarning]):
            findings["warned, naming no column"] = gaps


def quantiles(values):
    levels = np.quantile(values, [0.5, 0.9, 0.99, 1], method="higher")
    return " ".join(f"{level:9.4g}" for level in levels)


def report(verdicts, most):
    for name in WRONG + NOTED:
        found = [each for each in verdicts if name in each.findings]
        print(f"{name}: {len(found)} of {len(verdicts)}")
        for each in found[:most]:
            print(f"    {each.seed}: {each.findings[name]} | {each.description}")
        if found[most:]:
            print("    more:", *(each.seed for each in found[most : most + 100]))
    fitted = [each for each in verdicts if np.isfinite(each.judge_seconds)]
    print(f"separated: {sum(each.separated is True for each in fitted)}")
    print(f"without a gap_: {sum(np.isnan(each.claimed_gap) for each in fitted)}")
    series = {"true gap when warned": [v.true_gap for v in fitted if "warned" in v.findings]}
    for estimator in sorted({each.estimator for each in fitted}):
        own = [each for each in fitted if each.estimator == estimator]
        series[f"{estimator} n_iter_"] = [each.n_iter for each in own]
        series[f"{estimator} ms"] = [1e3 * each.seconds for each in own]
    series["the judge's ms"] = [1e3 * each.judge_seconds for each in fitted]
    print(f"\n{'':30}", *(f"{name:>9}" for name in ("mean", "median", "90%", "99%", "most")))
    for name, values in series.items():
        if values:
            print(f"{name:30} {np.mean(values):9.4g} {quantiles(values)}")
    print("\nslowest fits:")
    for each in sorted(fitted, key=lambda each: -each.seconds)[:most]:
        print(
            f"    {each.seed}: {each.seconds:.2f} s, {each.n_iter} iterations | {each.description}"
        )


def main():
    from threadpoolctl import threadpool_limits

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:500", help="a range, start:stop")
    parser.add_argument("--seed", type=int, help="show one problem in detail")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--show", type=int, default=10, help="cases to describe for each finding")
    options = parser.parse_args()
    if options.seed is not None:
        verdicts = [judge(options.seed)]
        for name, value in vars(verdicts[0]).items():
            print(f"{name}: {value}")
    else:
        # The matrices are small, so BLAS threads would only wait for each other.
        with ProcessPoolExecutor(options.jobs, initializer=threadpool_limits, initargs=[1]) as pool:
            seeds = range(*map(int, options.seeds.split(":")))
            verdicts = list(pool.map(judge, seeds, chunksize=10))
        report(verdicts, options.show)
    return int(any(each.wrong for each in verdicts))


if __name__ == "__main__":
    sys.exit(main())
