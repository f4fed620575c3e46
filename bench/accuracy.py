"""How far a fit is from the optimum, by a computation that shares nothing with any contestant.

The optimum comes from Newton's method with conjugate gradients, which serves dense and sparse data
of any width. With an L1 penalty each step stays inside one orthant.
"""

import numpy as np
import reference


def parameters(problem, fit):
    """A fit's (coef, intercept) in the shapes that `reference` takes."""
    shape = (problem.classes,) if problem.classes > 2 else ()
    coef, intercept = np.asarray(fit[0], float), np.asarray(fit[1], float)
    return coef.reshape(*shape, -1), intercept.reshape(shape)


def objective(problem, fit):
    options = {name: getattr(problem, name) for name in ("alpha", "l1_ratio", "sample_weight")}
    coef, intercept = parameters(problem, fit)
    X = problem.matrix()
    return reference.objective(X, problem.y, coef, intercept, offset=problem.offset, **options)


def gap(problem, fit, optimum):
    """The relative objective gap."""
    return (objective(problem, fit) - optimum) / optimum


def conjugate_gradients(multiply, target, diagonal):
    solution, residual = np.zeros_like(target), target.copy()
    direction = residual / diagonal
    size = first_size = (residual * direction).sum()
    for _ in range(1000):
        product = multiply(direction)
        curvature = (direction * product).sum()
        if size <= 1e-4 * first_size or curvature <= 0:
            break
        solution += size / curvature * direction
        residual -= size / curvature * product
        size, previous = (residual**2 / diagonal).sum(), size
        direction = residual / diagonal + size / previous * direction
    return solution


def find_optimum(problem, start=None, nonnegative=False):
    """The least value of the objective; `start`, a fit, only saves time.

    `nonnegative` bounds every coefficient at 0.
    """
    X = problem.matrix().astype(float)
    sparse, softmax = hasattr(X, "nnz"), problem.classes > 2
    # A column of ones carries the intercept, and dense columns are centred for their condition.
    if sparse:
        from scipy.sparse import hstack

        mean, X = np.zeros(X.shape[1]), hstack([X, np.ones((X.shape[0], 1))], "csr")
    else:
        mean = X.mean(axis=0)
        X = np.c_[X - mean, np.ones(len(X))]
    squares = X.power(2) if sparse else X**2
    weight = np.ones(X.shape[0]) if problem.sample_weight is None else problem.sample_weight
    penalty = np.r_[np.full(len(mean), problem.alpha), 0.0]
    lasso, ridge = penalty * problem.l1_ratio, penalty * (1 - problem.l1_ratio)
    theta = np.zeros((problem.classes, X.shape[1]) if softmax else X.shape[1])
    if start is not None:
        coef, intercept = parameters(problem, start)
        theta[..., :-1], theta[..., -1] = coef, intercept + coef @ mean

    def evaluate(theta):
        z = reference.logits(X, theta, offset=problem.offset)
        value, residual = reference.log_likelihood_and_residual(z, problem.y, weight)
        return (lasso * np.abs(theta) + ridge * theta**2 / 2).sum() - value, residual, z

    def multiply(direction):
        change = X @ direction.T
        if softmax:
            change = proba * (change - (proba * change).sum(axis=1, keepdims=True))
            change = change.T * weight
        else:
            change *= curvature
        return free * (change @ X + (ridge + 1e-10 * diagonal) * direction)

    value, residual, z = evaluate(theta)
    for _ in range(200):
        proba = np.exp(reference.log_softmax(z)) if softmax else reference.sigmoid(z)
        curvature = (proba * (1 - proba)).T * weight
        diagonal = curvature @ squares + ridge + 1e-100
        gradient = ridge * theta - residual.T @ X
        orthant = np.where(theta == 0, -np.sign(gradient), np.sign(theta))
        free = (theta != 0) | (np.abs(gradient) >= lasso)
        bounded = nonnegative & (penalty > 0)
        free &= ~bounded | (theta > 0) | (gradient < 0)
        step = conjugate_gradients(multiply, -(gradient + lasso * orthant) * free, diagonal)
        for halvings in range(40):
            candidate = theta + step / 2**halvings
            candidate[(lasso > 0) & (candidate * orthant < 0) | bounded & (candidate < 0)] = 0
            trial = evaluate(candidate)
            if trial[0] <= value * (1 + 1e-15):
                break
        if not value - trial[0] > 1e-13 * value:
            break
        theta, (value, residual, z) = candidate, trial
    return float(np.fmin(value, trial[0]))
