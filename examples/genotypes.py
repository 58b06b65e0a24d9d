"""Population structure from simulated genotypes: int8 allele counts, with -1 for a missing call."""

import numpy as np

import seraplot as sp

rng = np.random.default_rng(0)
populations = np.repeat([0, 1, 2], 100)
frequencies = np.clip(rng.uniform(0.1, 0.9, 5000) + rng.normal(0, 0.06, (3, 5000)), 0.01, 0.99)
calls = rng.binomial(2, frequencies[populations]).astype(np.int8)
# The first ten samples were poorly sequenced.
missing_rate = np.where(np.arange(len(calls)) < 10, 0.5, 0.02)
calls[rng.random(calls.shape) < missing_rate[:, None]] = -1

pca = sp.PCA(2, scale="patterson", missing="mean", missing_values=-1)
scores = pca.fit_transform(calls)

for population in range(3):
    print(f"population {population} lies at {scores[populations == population].mean(axis=0).round(1)}")
print(f"its poor samples put population 0 at {scores[:10].mean(axis=0).round(1)}, not halfway to the origin")
