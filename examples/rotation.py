"""From a raw table of 13 measurements of wines to three labelled factors."""

from sklearn.datasets import load_wine

import seraplot as sp

wines, cultivar = load_wine(return_X_y=True, as_frame=True)

# The columns have different units, so each is divided by its standard deviation.
pca = sp.PCA(3, scale=True).set_output(transform="pandas").fit(wines)
held = pca.variables().to_pandas()["cos2"].sum(axis=1)
print(f"Three components hold {held.mean():.0%} of the variance, but {held.min():.0%} of {held.idxmin()}\n")

factors = pca.rotate("varimax")
print(factors.summary(), end="\n\n")

table = factors.to_pandas()
strongest = table.abs().idxmax(axis=1).sort_values(kind="stable")
print(table.loc[strongest.index].where(table.abs() >= 0.4).round(2).to_string(na_rep=""), end="\n\n")

print("Mean scores of each cultivar")
print(factors.transform(wines).groupby(cultivar).mean().round(2), end="\n\n")

print("Correlations of the factors, if promax lets them correlate")
print(pca.rotate("promax").correlations_.round(2))
