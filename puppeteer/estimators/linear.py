"""The two regressions behind a router's estimates."""

import numpy as np
from scipy import sparse
from scipy.special import expit

FOLDS = 5
_SMALL_SET = 5000  # rows


def cross_fitted_ridge(
    words: sparse.csr_array, targets: np.ndarray, known: np.ndarray, fold: np.ndarray, penalty: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Weights [buckets, targets] averaged over the folds, and each row's prediction by the model that never saw it.

    `targets` and `known` are [rows, targets]. The policy trains on the held-out predictions, so it trusts the words
    only as far as they hold on new tasks. All folds and targets share each pass of conjugate gradients over the words.
    """
    rows, width = targets.shape
    used = ((fold[:, None] != np.arange(FOLDS))[:, :, None] & known[:, None]).reshape(rows, -1).astype(np.float32)
    ridge = np.tile(np.broadcast_to(penalty, width), FOLDS).astype(np.float32)
    residual = words.T @ (used * np.tile(targets.astype(np.float32), FOLDS))
    weights, direction, size = np.zeros_like(residual), residual.copy(), (residual**2).sum(0)
    for _ in range(12):
        image = words.T @ (used * (words @ direction)) + ridge * direction
        length = size / ((direction * image).sum(0) + 1e-20)
        weights += length * direction
        residual -= length * image
        size, before = (residual**2).sum(0), size
        direction = residual + size / (before + 1e-20) * direction
    held_out = (words @ weights).reshape(rows, FOLDS, width)[np.arange(rows), fold]
    return weights.reshape(-1, FOLDS, width).mean(1), held_out


def regress(
    inputs: np.ndarray,
    targets: np.ndarray,
    penalty: np.ndarray,
    offset: np.ndarray | float = 0,
    logistic: bool = True,
    weights: np.ndarray | float = 1,
) -> np.ndarray:
    """Penalised logistic or linear regression, by Newton's method. Logistic targets may be fractions."""
    inputs, model = inputs.astype(np.float64), np.zeros(inputs.shape[1])
    for _ in range(30):
        fitted = inputs @ model + offset
        if logistic:
            fitted = expit(fitted)
        curvature = weights * (fitted * (1 - fitted) if logistic else np.ones(len(inputs)))
        hessian = (inputs.T * curvature) @ inputs + np.diag(penalty)
        step = np.linalg.solve(hessian, inputs.T @ (weights * (targets - fitted)) - penalty * model)
        reach = np.abs(inputs @ step).max(initial=0)
        model += step * (min(1, 4 / (reach + 1e-12)) if logistic else 1)  # a long step can overshoot into a flat tail
        if reach < 1e-2 or not logistic:
            break
    return model


def cross_fitted_by_agent(
    inputs: np.ndarray,
    targets: np.ndarray,
    agent: np.ndarray,
    base: np.ndarray,
    penalties: tuple[float, float],
    fold: np.ndarray,
) -> tuple[np.ndarray, np.ndarray | None]:
    """`regress_by_agent` for a chance; and on a small set, each row's logit from a model that never saw it.

    A small set's own logits would look surer than they are, so it also takes the penalties that predict best.
    """
    if not 0 < len(inputs) <= _SMALL_SET or len(np.unique(fold)) < 2:
        return regress_by_agent(inputs, targets, agent, base, penalties), None

    def held_out(scale: float) -> tuple[float, float, np.ndarray]:
        logits = np.zeros(len(inputs))
        for out in (fold == number for number in np.unique(fold)):
            scaled = penalties[0] * scale, penalties[1] * scale
            models = regress_by_agent(inputs[~out], targets[~out], agent[~out], base, scaled)[agent[out]]
            logits[out] = (
                np.vecdot(inputs[out].clip(inputs[~out].min(0), inputs[~out].max(0)), models[:, :-1]) + models[:, -1]
            )
        return (targets * logits - np.logaddexp(0, logits)).sum(), scale, logits

    _, scale, logits = max(map(held_out, (1, 4, 16)), key=lambda tried: tried[0])
    return regress_by_agent(inputs, targets, agent, base, (penalties[0] * scale, penalties[1] * scale)), logits


def regress_by_agent(
    inputs: np.ndarray,
    targets: np.ndarray,
    agent: np.ndarray,
    base: np.ndarray,
    penalties: tuple[float, float],
    logistic: bool = True,
) -> np.ndarray:
    """[agents, inputs + 1]: one model for all agents, then a small correction for each, starting from its `base`."""
    if not len(inputs):
        return np.column_stack([np.zeros((len(base), inputs.shape[1])), base]).astype(np.float32)
    mean, spread = inputs.mean(0, np.float64), inputs.std(0, np.float64) + 1e-3
    scaled = np.column_stack([(inputs - mean) / spread, np.ones(len(inputs))])
    shared_penalty, own_penalty = (np.append(np.full(inputs.shape[1], penalty), 1.0) for penalty in penalties)
    shared = regress(scaled, targets, shared_penalty, base[agent], logistic)
    offset = scaled @ shared + base[agent]
    own = (np.flatnonzero(agent == index) for index in range(len(base)))
    models = shared + np.array([regress(scaled[r], targets[r], own_penalty, offset[r], logistic) for r in own])
    slopes = models[:, :-1] / spread
    return np.column_stack([slopes, base + models[:, -1] - slopes @ mean]).astype(np.float32)
