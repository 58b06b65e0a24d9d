"""A real table with gaps: births per woman in each country and year (World Bank, via statsmodels)."""

from statsmodels.datasets import fertility

import seraplot as sp

table = fertility.load_pandas().data.set_index("Country Name").loc[:, "1960":"2011"]
table = table.dropna(how="all")
gaps = table.isna().sum(axis=1)
print(f"{gaps.sum()} gaps; dropping their rows would lose {(gaps > 0).sum()} countries")

pca = sp.PCA(3, missing="fit").fit(table)
print(pca.summary())
print(pca.report_)

filled = pca.impute(table)
country = gaps[gaps <= 30].idxmax()
year = table.loc[country].isna().idxmax()
print(f"{country} has no figure for {year}. The model expects {filled.loc[country, year]:.2f}")
