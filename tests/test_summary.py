"""The table of a fitted model."""

from xml.etree import ElementTree

import pandas as pd
import pytest
from reference import decaying
from sklearn.datasets import load_wine

import seraplot as sp


def test_wine():
    summary = sp.PCA(2, scale=True).fit(load_wine(as_frame=True).data).summary(top=2)
    assert str(summary).splitlines() == [
        "component  variance  share  cumulative  top weights (components_)",
        "PC1          4.7059  36.2%       36.2%  flavanoids (+0.42), total_phenols (+0.39)",
        "PC2           2.497  19.2%       55.4%  color_intensity (+0.53), alcohol (+0.48)",
    ]
    assert pd.DataFrame(summary.rows)["cumulative"].tolist() == pytest.approx([0.361988, 0.554063], abs=1e-6)


def test_names_stay_text_in_html():
    names = ["<script>", "$a$ & b", "_c_"]
    summary = sp.TruncatedSVD(1).fit(pd.DataFrame(decaying(20, 3), columns=names)).summary()
    table = ElementTree.fromstring(summary._repr_html_())
    cells = ["".join(cell.itertext()) for cell in table.iter("td")]
    assert cells[0] == "SV1"
    assert all(name in cells[-1] for name in names)
    assert not any(text.count("$") > 1 for text in table.itertext())


def test_edges():
    X = decaying(20, 3)
    assert str(sp.PCA(0).fit(X).summary()).split()[-1] == "(components_)"
    assert [len(sp.PCA(1).fit(X).summary(top).rows[0].features) for top in (0, 9)] == [0, 3]
    with pytest.raises(ValueError, match="top=-1"):
        sp.PCA(1).fit(X).summary(-1)
