"""Empirical orthogonal functions of a simulated sea temperature, with a land mask and area weights."""

import numpy as np

import seraplot as sp

rng = np.random.default_rng(0)
latitude, longitude = np.radians(np.mgrid[-87.5:90:5, 0:360:5])
land = np.hypot(latitude - 0.6, longitude - 1) < 0.7
tropical = np.exp(-((latitude / 0.3) ** 2)) * np.cos(longitude)
polar = 1.5 * np.exp(-(((latitude + np.pi / 2) / 0.3) ** 2))
months = rng.standard_normal((240, 2))
field = months[:, :1, None] * tropical + months[:, 1:, None] * polar + rng.normal(15, 0.2, (240, *land.shape))
field[:, land] = np.nan

# A cell's area is proportional to the cosine of its latitude. Cells of weight 0 are never looked at.
area = np.where(land, 0, np.cos(latitude)).ravel()
pca = sp.PCA(2)
series = pca.fit_transform(field.reshape(len(field), -1), feature_weight=area)

patterns = (pca.inverse_transform(np.eye(2)) - pca.mean_).reshape(2, *land.shape)
for pattern, share in zip(patterns, pca.explained_variance_ratio_, strict=True):
    peak = np.degrees(latitude.flat[np.abs(pattern).argmax()])
    print(f"{share:.0%} of the variance by area, strongest at latitude {peak:.1f}")
