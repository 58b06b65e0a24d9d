"""Random tables and weights: shapes, spectra, units, means and types, each drawn on its own."""

import ml_dtypes
import numpy as np

# The ranges of n and p, and how often each is drawn. The large ones reach the 16-bit and Krylov routes.
SHAPES = {
    "tiny": ((2, 14), (1, 9), 2),
    "table": ((30, 3000), (2, 40), 8),
    "wide": ((4, 70), (80, 2500), 3),
    "square": ((60, 260), (60, 260), 2),
    "narrow": ((20_000, 300_000), (2, 7), 0.5),
    "tall": ((3000, 12_000), (48, 360), 1.2),
    "long rows": ((60, 300), (3000, 9000), 0.4),
}
TYPES = {
    np.float64: 12,
    np.float32: 10,
    np.float16: 1,
    ml_dtypes.bfloat16: 1,
    np.int64: 0.5,
    np.int32: 0.5,
    np.uint16: 0.5,
    np.int8: 0.5,
    np.uint8: 0.5,
    np.bool_: 0.5,
}


def pick(rng, odds):
    """One of a list, or a key of a dict whose values are the odds."""
    options = list(odds)
    weights = np.array([odds[option] if isinstance(odds, dict) else 1.0 for option in options])
    return options[rng.choice(len(options), p=weights / weights.sum())]


def decades(rng, low, high, size=None):
    return 10.0 ** rng.uniform(low, high, size)


def shape(rng):
    *ranges, _ = SHAPES[pick(rng, {name: odds for name, (*_, odds) in SHAPES.items()})]
    return tuple(round(decades(rng, *np.log10(bounds))) for bounds in ranges)


def planted(rng, n, p, values):
    left, right = (np.linalg.qr(rng.standard_normal((size, len(values))))[0] for size in (n, p))
    return (left * values) @ right.T


def factors(rng, n, p, noise):
    rank = rng.randint(1, 7)
    signal = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, p))
    return signal + noise * rng.standard_normal((n, p))


def copies(rng, n, p):
    """Columns that are equal, or nearly so."""
    originals = rng.standard_normal((n, p))[:, rng.randint(0, max(1, p // 2), p)]
    return originals + pick(rng, [0, decades(rng, -7, -1)]) * rng.standard_normal((n, p))


def shares(rng, n, p):
    """Rows that add up to 1, so the mean lies in a null direction of the scatter."""
    parts = rng.gamma(decades(rng, -0.5, 1.5), size=(n, p))
    return parts / parts.sum(axis=1, keepdims=True)


def dummies(rng, n, p):
    X = factors(rng, n, p, 1.0)
    levels = max(1, p // 2)
    X[:, :levels] = rng.randint(0, levels, (n, 1)) == np.arange(levels)
    return X


def wild_row(rng, n, p):
    X = factors(rng, n, p, 0.3)
    X[pick(rng, [0, n // 2, n - 1])] *= decades(rng, 1, 6)
    return X


def jump(rng, n, p):
    X = factors(rng, n, p, 0.3)
    X[rng.randint(1, n) :] += decades(rng, 0, 6) * rng.standard_normal(p)
    return X


def votes(rng, n, p):
    """Columns of two values each, which nearly agree. Their sums add the same term again and again."""
    sides = np.sort(rng.rand(n, 1), axis=0) if rng.rand() < 0.5 else rng.rand(n, 1)
    return ((sides < 0.5) ^ (rng.rand(n, p) < decades(rng, -2.5, -0.5))) * rng.uniform(0.5, 2, p)


SPECTRA = {
    "flat": lambda rng, n, p: rng.standard_normal((n, p)),
    "power law": lambda rng, n, p: planted(rng, n, p, np.arange(1, min(n, p) + 1) ** -rng.uniform(0.3, 2)),
    "geometric": lambda rng, n, p: planted(rng, n, p, np.logspace(0, -rng.uniform(1, 10), min(n, p))),
    "repeated": lambda rng, n, p: planted(rng, n, p, rng.choice([1, 0.3, 0.01], min(n, p))),
    "factors": lambda rng, n, p: factors(rng, n, p, decades(rng, -6, 0)),
    "low rank": lambda rng, n, p: factors(rng, n, p, 0),
    "heavy tails": lambda rng, n, p: factors(rng, n, p, 0.5) * rng.standard_t(2, (n, 1)),
    "counts": lambda rng, n, p: rng.poisson(decades(rng, -2, 1, p) * rng.gamma(2, 0.5, (n, 1))) * 1.0,
    "walk": lambda rng, n, p: rng.standard_normal((n, p)).cumsum(axis=0),
    "copies": copies,
    "shares": shares,
    "dummies": dummies,
    "wild row": wild_row,
    "jump": jump,
    "votes": votes,
    "steps": lambda rng, n, p: (np.arange(n)[:, None] > rng.randint(0, n - 1, p)) * rng.uniform(0.5, 2, p),
}


def few_columns(rng, p, value, others):
    columns = np.full(p, others, float)
    columns[rng.randint(0, p, rng.randint(1, 4))] = value
    return columns


# Each is given how many decimal digits the type has. Means are in standard deviations.
MEANS = {
    "none": lambda rng, p, digits: np.zeros(p),
    "moderate": lambda rng, p, digits: decades(rng, -1, 1.3) * rng.standard_normal(p),
    "common": lambda rng, p, digits: np.full(p, decades(rng, 0, 0.8 * digits)),
    "large": lambda rng, p, digits: decades(rng, 0, 0.8 * digits) * rng.standard_normal(p),
    "mixed": lambda rng, p, digits: decades(rng, -1, 0.8 * digits, p),
    "few": lambda rng, p, digits: few_columns(rng, p, decades(rng, 1, digits), 0),
}
# Each is given how many decades the type has to spare.
UNITS = {
    "one": lambda rng, p, reach: np.ones(p),
    "common": lambda rng, p, reach: np.full(p, decades(rng, -reach, reach)),
    "similar": lambda rng, p, reach: decades(rng, -0.5, 0.5, p),
    "mixed": lambda rng, p, reach: decades(rng, -1, 1, p) ** rng.uniform(0, min(reach, 8)),
    "few huge": lambda rng, p, reach: few_columns(rng, p, decades(rng, 0, min(reach, 16)), 1),
}


def table(rng, n, p):
    """A table, and the words that describe it."""
    dtype, spectrum, means = np.dtype(pick(rng, TYPES)), pick(rng, list(SPECTRA)), pick(rng, list(MEANS))
    units = pick(rng, {name: 3 if name == "one" else 1 for name in UNITS})
    X = SPECTRA[spectrum](rng, n, p)
    X /= X.std() or 1
    if dtype.kind == "b":
        return pick(rng, [-1.5, 0, 1.5]) < X, f"bool, {spectrum}"
    if dtype.kind in "iu":
        largest = min(np.iinfo(dtype).max, 2**53)
        X = (X + MEANS[means](rng, p, np.log10(largest))) * UNITS[units](rng, p, 1)
        X -= min(X.min(), 0) * (dtype.kind == "u")
        X = np.round(X / (np.abs(X).max() or 1) * largest ** rng.uniform(0.4, 1))
    else:
        info = ml_dtypes.finfo(dtype)
        largest = float(info.max) ** 0.4 if dtype != np.float16 else float(info.max)
        X += MEANS[means](rng, p, -np.log10(float(info.eps)))
        X *= UNITS[units](rng, p, np.log10(largest) / 2)
        X /= max(1, np.abs(X).max() / largest)
    if rng.rand() < 0.15:
        X[:, rng.randint(p)] = X[0, 0] * rng.randint(2)
    # A few zeros keep a sparse column from being full, whatever its mean.
    if rng.rand() < 0.15:
        X[rng.randint(0, pick(rng, [1, n]), 3), rng.randint(0, p, 3)] = 0
    return X.astype(dtype), f"{dtype}, {spectrum}, means {means}, units {units}"


def on_a_grid(rng, X, words):
    """Now and then, floats as whole numbers of a step, of which one cell may then be off the grid."""
    if X.dtype not in (np.float32, np.float64) or rng.rand() > 0.3:
        return X, words
    levels, divisor = pick(rng, [2, 7, 127, 255, 2000]), pick(rng, [1, 10, 255])
    whole = X - X.min() * rng.randint(2)
    whole = np.round(whole / (np.abs(whole).max() or 1) * levels)
    whole[rng.randint(len(X)), 0] += pick(rng, [0, 0, 0.5, 1e-4, 1e5])
    return whole / X.dtype.type(divisor), f"{words}, in {levels} steps of 1 / {divisor}"


ROW_WEIGHTS = {
    "counts": lambda rng, n: rng.poisson(1.5, n) * 1.0,
    "relative": lambda rng, n: rng.uniform(0.01, 1, n) * decades(rng, -12, 0),
    "uneven": lambda rng, n: decades(rng, -rng.uniform(1, 8), 3, n),
    "decaying": lambda rng, n: 0.5 ** (np.arange(n)[::-1] * rng.uniform(1, min(60, n)) / n),
}
COLUMN_WEIGHTS = {
    "areas": lambda rng, p: rng.uniform(0.02, 1, p),
    "mask": lambda rng, p: (rng.rand(p) < 0.8) * 1.0,
    "uneven": lambda rng, p: decades(rng, -6, 6, p),
}


def weights(rng, kinds, size, chance):
    """Weights of which two or more are above 0, or None; and the name of their kind."""
    name = pick(rng, list(kinds))
    values = kinds[name](rng, size)
    return (values, name) if rng.rand() < chance and np.count_nonzero(values) > 1 else (None, "none")
