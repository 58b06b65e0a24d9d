"""Draw six plots of the wine data into plots.png. Needs scikit-learn, pandas and matplotlib."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine

import seraplot as sp

X, cultivar = load_wine(return_X_y=True, as_frame=True)
X = X.rename(columns={"od280/od315_of_diluted_wines": "od280/od315"})
cultivar = (cultivar + 1).rename("cultivar")
pca = sp.PCA("parallel", scale=True).fit(X)

# A monitor that knows only the first cultivar. One of its later wines has a misread ash content.
known, later = X[:40], X[40:75].copy()
later.loc[50, "ash"] += 1.5
monitor = sp.PCA(3, scale=True).fit(known)

figure = plt.figure(figsize=(12, 12), layout="constrained")
(scree, loadings), (biplot, circle), (chart, blame) = (row.subfigures(1, 2) for row in figure.subfigures(3))
sp.plot.scree(pca, ax=scree.add_subplot()).set_title("scree")
sp.plot.loadings(pca, ax=loadings.add_subplot()).set_title("loadings")
sp.plot.biplot(pca, X, cultivar, ellipses=True, top=6, ax=biplot.add_subplot()).set_title("biplot")
sp.plot.correlation_circle(pca, ax=circle.add_subplot()).set_title("correlation_circle")
pair = chart.subplots(2, sharex=True)
sp.plot.control_chart(monitor, later, monitor.control_limits(known), ax=pair)[0].set_title(
    "control_chart", pad=18
)
sp.plot.contributions(monitor, later.loc[50], ax=blame.add_subplot()).set_title("contributions, row 50")
figure.savefig("plots.png", dpi=100)
