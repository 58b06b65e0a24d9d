"""Errors about arguments name the class that the caller used."""

import inspect
import pickle

import pytest

import seraplot as sp


@pytest.mark.parametrize("kind", [sp.PCA, sp.IncrementalPCA, sp.TruncatedSVD])
def test_a_wrong_call_names_the_public_class(kind):
    names = [name for name, _ in inspect.getmembers(kind, inspect.isfunction) if not name.startswith("_")]
    assert {"fit", "transform", "get_params", "set_fit_request"} <= set(names)
    for name in names:
        with pytest.raises(TypeError, match=rf"^{kind.__name__}\.{name}\(\) takes"):
            getattr(kind(), name)(*range(9))
        assert pickle.loads(pickle.dumps(getattr(kind, name))) is getattr(kind, name)
