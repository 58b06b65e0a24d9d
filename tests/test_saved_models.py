"""`save` and `sp.load`: what comes back, what is refused, and the files of every release."""

import errno
import json
import os
import pickle
import random
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
from numpy.testing import assert_array_equal, assert_equal
from pickles.make import COLUMNS, ROWS_SEEN, rows
from reference import assert_close, decaying
from subprocesses import linux_only, run_python

import seraplot as sp

X = decaying(60, 5)
FRAME = pd.DataFrame(X, columns=["a", "é", '"<b>"', "d.e", "1"])
FIXTURES = sorted(Path(__file__).parent.glob("saved/format*/*.safetensors"))
KINDS = [sp.PCA, sp.IncrementalPCA, sp.TruncatedSVD]

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions and links")
as_root = pytest.mark.skipif(
    sys.platform == "win32" or os.geteuid() != 0, reason="gives files to other users"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def reloaded(model, path):
    model.save(path)
    return sp.load(path)


def parts(path):
    """The document and the model's tensors, by the format's own Python reader."""
    with safetensors.safe_open(path, "np") as file:
        document, tensors = json.loads(file.metadata()["seraplot"]), safetensors.numpy.load_file(path)
    del tensors["checksum"]
    return document, tensors


def write(path, document, tensors):
    """A file with the checksum that the manual specifies."""
    text = json.dumps(document)
    crc = zlib.crc32(text.encode())
    for name, array in sorted(tensors.items()):
        entry = [name, f"{array.dtype.kind.upper()}{8 * array.itemsize}", array.shape]
        crc = zlib.crc32(json.dumps(entry, separators=(",", ":")).encode() + array.tobytes(), crc)
    path.write_bytes(
        safetensors.numpy.save(tensors | {"checksum": np.array(crc, np.int64)}, {"seraplot": text})
    )


def comparable(model):
    attributes = {name: value for name, value in vars(model).items() if name not in ("_stream", "_lock")}
    return attributes | {"_report": repr(model.report_)}


@pytest.mark.parametrize("data", [X, FRAME, FRAME.set_axis([3, 1, 4, 15, 9], axis=1), X + 1e12], ids=range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_everything_comes_back(kind, data, dtype, path):
    settings = {} if kind is sp.TruncatedSVD else {"whiten": True, "scale": True}
    model = kind(np.int64(3), n_jobs=1, **settings).set_output(transform="pandas").fit(data.astype(dtype))
    loaded = reloaded(model, path)
    assert type(loaded) is kind
    assert_equal(comparable(loaded), comparable(model))
    pd.testing.assert_frame_equal(loaded.transform(data), model.transform(data), check_exact=True)
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize("seen", [1, 20, 1510])
@pytest.mark.parametrize("solver", ["auto", "covariance", "full"])
def test_a_stream_goes_on(solver, seen, path):
    data = rows()
    model = sp.IncrementalPCA(3, svd_solver=solver).partial_fit(data[:seen])
    loaded = reloaded(model, path).partial_fit(data[seen:])
    assert loaded.n_samples_seen_ == len(data)
    assert_close(loaded.transform(data), sp.PCA(3).fit_transform(data), 1e-9)
    assert loaded.set_params(n_components=4).components_.shape == (4, 5)


def test_assigned_and_new_entries_are_carried(path):
    model = sp.PCA(tol=float("nan"), random_state=np.random.default_rng(0), scale=np.arange(1.0, 3))
    model.components_, model.mean_ = [[1, 0], [0, 2]], [1, 2]
    model.later_ = {"numbers": np.arange(3), "limit": float("inf"), "text": "x"}
    loaded = reloaded(model, path)
    assert_array_equal(loaded.transform([[2, 4]]), [[1, 4]])
    assert_equal([loaded.later_, loaded.scale, loaded.tol], [model.later_, model.scale, np.nan])


def test_what_cannot_be_saved_leaves_the_earlier_file(path):
    class Mine(sp.PCA):
        pass

    sp.PCA().fit(X).save(path)
    earlier = path.read_bytes()
    sliced, odd = sp.PCA(3).fit(X), sp.PCA().fit(X).set_params(tol=object())
    sliced.components_ = sliced.components_[:2]
    cases = {"not fitted": sp.PCA(), "subclass": Mine().fit(X), "shape": sliced, "parameters.tol": odd}
    for words, model in cases.items():
        with pytest.raises((ValueError, TypeError), match=words):
            model.save(path)
    assert path.read_bytes() == earlier
    assert os.listdir(path.parent) == [path.name]


@posix_only
def test_saving_is_like_an_ordinary_write(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    sp.PCA(1).fit(X).save(path.name)
    Path("plain").touch()
    assert path.stat().st_mode == Path("plain").stat().st_mode
    path.chmod(0o640)
    Path("link").symlink_to(path)
    sp.PCA(2).fit(X).save("link")
    assert (sp.load(path).n_components_, path.stat().st_mode & 0o777) == (2, 0o640)
    with pytest.raises(IsADirectoryError):
        sp.PCA().fit(X).save(path.parent)
    os.mkfifo("pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        sp.PCA().fit(X).save("pipe")


@linux_only
@pytest.mark.parametrize("holder", ["file", "folder"])
def test_saving_keeps_the_acl_and_adds_none(holder, path):
    # The tag, rights and id of: the owner, user 1001, the group, the mask, others.
    entries = [(1, 6, -1), (2, 6, 1001), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    where, kind = (path, "access") if holder == "file" else (path.parent, "default")
    path.touch(0o640)
    try:
        os.setxattr(where, f"system.posix_acl_{kind}", acl)
    except OSError:
        pytest.skip("the file system has no ACLs")

    def rights():
        return access(path), {name: os.getxattr(path, name) for name in os.listxattr(path)}

    before = rights()
    sp.PCA().fit(X).save(path)
    assert rights() == before


@posix_only
def test_saving_follows_a_chain_of_links_to_a_new_file(tmp_path):
    (tmp_path / "models").mkdir()
    links = {tmp_path / "current": "models/latest", tmp_path / "models/latest": "second"}
    for link, target in links.items():
        link.symlink_to(target)
    for k in (1, 2):
        sp.PCA(k).fit(X).save(tmp_path / "current")
        assert sp.load(tmp_path / "models/second").n_components_ == k
    assert {link: os.readlink(link) for link in links} == links
    assert sorted(os.listdir(tmp_path / "models")) == ["latest", "second"]


def access(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode & 0o7777


@as_root
def test_saving_keeps_the_owner_and_the_group(path):
    path.touch(0o640)
    os.chown(path, 1001, 1002)
    sp.PCA().fit(X).save(path)
    assert access(path) == (1001, 1002, 0o640)


@as_root
@pytest.mark.parametrize(("groups", "expected"), [([1002], (1003, 1002, 0o664)), ([], (1003, 1004, 0o644))])
def test_another_user_gives_no_group_new_rights(groups, expected):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        (path := Path(folder, "model")).touch()
        os.chown(path, 1001, 1002)
        path.chmod(0o664)
        run_python(f"""
            model = sp.PCA().fit(np.eye(3))
            model.save({str(path)!r})  # imports all that it needs, which the user may not be able to read
            os.setgroups({groups}); os.setgid(1004); os.setuid(1003)
            report(model.save({str(path)!r}))
        """)
        assert access(path) == expected


@pytest.mark.parametrize("call", [sp.load, sp.PCA().fit(X).save], ids=["load", "save"])
def test_errors_of_the_system_are_pythons_own(call, tmp_path):
    absent = tmp_path / "nowhere" / "model"
    with pytest.raises(FileNotFoundError, match="nowhere") as caught:
        call(absent)
    assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, str(absent))


@posix_only
@pytest.mark.parametrize("call", [sp.load, sp.PCA().fit(X).save], ids=["load", "save"])
def test_a_loop_of_links(call, path):
    path.symlink_to(path)
    with pytest.raises(OSError, match=path.name) as caught:
        call(path)
    assert (caught.value.errno, caught.value.strerror) == (errno.ELOOP, os.strerror(errno.ELOOP))


@linux_only
def test_a_write_that_fails_leaves_the_earlier_file(path):
    path.write_bytes(b"earlier")
    found = run_python(f"""
        import resource
        sys.dont_write_bytecode = True
        model = sp.PCA().fit(np.eye(3))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        try:
            model.save({str(path)!r})
        except OSError as error:
            report([error.errno, error.filename])
    """)
    assert found == [errno.EFBIG, str(path)]
    assert path.read_bytes() == b"earlier"
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("model", [sp.PCA(1, scale=True), sp.IncrementalPCA(1, halflife=9)], ids=repr)
def test_every_flipped_bit_is_noticed(model, path):
    model.set_output(transform="pandas").fit(FRAME.iloc[:, :2]).save(path)
    with path.open("r+b", buffering=0) as file:
        for at, byte in enumerate(file.read()):
            for flipped in [byte ^ 1 << bit for bit in range(8)]:
                file.seek(at)
                file.write(bytes([flipped]))
                with pytest.raises(ValueError, match="cannot load"):
                    sp.load(path)
            file.seek(at)
            file.write(bytes([byte]))
    assert_array_equal(sp.load(path).components_, model.components_)


def test_the_checksum_is_that_of_the_manual_and_cannot_be_turned_off(path):
    model = sp.PCA().fit(FRAME)
    model.save(path)
    whole, (document, tensors) = path.read_bytes(), parts(path)
    write(path, document, tensors)
    assert_array_equal(sp.load(path).components_, model.components_)
    cases = {
        "do not match its checksum": whole.replace(rb"format_version\":2", rb"format_version\":1"),
        "has no checksum": safetensors.numpy.save(tensors, {"seraplot": json.dumps(document)}),
    }
    for words, content in cases.items():
        path.write_bytes(content)
        with pytest.raises(ValueError, match=words):
            sp.load(path)


def test_truncated_and_foreign_files(path):
    sp.PCA().fit(X).save(path)
    whole = path.read_bytes()
    cases = [(whole[:length], "truncated") for length in range(0, len(whole), 7)]
    cases += [
        (whole + b"x", "after its last tensor"),
        (pickle.dumps(sp.PCA().fit(X)), "pickle"),
        (b"a,b,c\n1,2,3\n", "not a safetensors file"),
        (safetensors.numpy.save({"components_": X}), "not a seraplot model"),
    ]
    for content, words in cases:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"cannot load .*: .*{words}"):
            sp.load(path)


def test_a_huge_claim_is_refused_before_it_is_allocated(path):
    tensor = {"dtype": "F64", "shape": [2**20, 2**20], "data_offsets": [0, 2**43]}
    header = json.dumps({"components_": tensor}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header)
    with pytest.raises(ValueError, match="truncated"):
        sp.load(path)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"format_version": 3}, "format 3 by a newer seraplot"),
        ({"estimator": "os.system"}, "estimator"),
        ({"estimator": "PCA", "parameters": {"whiten": False}}, "state of an IncrementalPCA"),
        ({"parameters": {"whiten": False, "later": 1}}, "no parameter 'later'"),
        ({"transform": 1}, "not a fitted attribute"),
        ({"_fitted": 1}, "not a fitted attribute"),
        ({"feature_names_in_": ["a"]}, "5 strings"),
        ({"n_samples_seen_": 7}, "rows of its state"),
        ({"mean_": np.zeros(4)}, "mean_ has the shape"),
        ({"scale_": np.zeros(5)}, "scale_ holds 0"),
        ({"components_": np.full((2, 5), np.nan)}, "finite"),
        ({"components_": np.ones((2, 5), np.float16)}, "type F16"),
        ({"state.gram": np.full((5, 5), np.nan)}, "damaged"),
        ({"state.waiting": np.full((60, 5), np.nan)}, "damaged"),
    ],
)
def test_inconsistent_files(entries, words, path):
    sp.IncrementalPCA().fit(FRAME).save(path)
    document, tensors = parts(path)
    for name, value in entries.items():
        (tensors if isinstance(value, np.ndarray) else document)[name] = value
    write(path, document, tensors)
    with pytest.raises(ValueError, match=f"cannot load .*: .*{words}"):
        sp.load(path)


def mutate(document, tensors, draw):
    """Drops or replaces one entry, at any depth."""
    values = [None, True, -1, 0, 3, 2**63, 2**70, 0.5, -1e308, "", "full", [], [0], [[]], ["a"] * 5, {}]
    branch = draw.choice([document, *(value for value in document.values() if isinstance(value, dict))])
    shape = [draw.choice([0, 1, 2, 5, 6]) for _ in range(draw.randrange(4))]
    array = np.full(shape, draw.choice([0, 1, -1, 1e300, np.inf, np.nan, np.float32(2)]))
    name = draw.choice(sorted(tensors))
    key = draw.choice(sorted(branch) or ["x"])
    match draw.randrange(6):
        case 0:
            branch.pop(key, None)
        case 1:
            branch[key] = draw.choice(values)
        case 2:
            del tensors[name]
        case 3:
            tensors[name] = array
        case 4:
            tensors[name] = np.resize(array, tensors[name].shape)
        case 5:
            branch.pop(key, None)
            tensors[next((f"{n}.{key}" for n, value in document.items() if value is branch), key)] = array


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_fuzzed_files_are_refused_or_usable(kind, path):
    data = rows() + 1e12
    kind(2).fit(pd.DataFrame(data, columns=COLUMNS)).save(path)
    whole, outcomes = path.read_bytes(), set()
    for seed in range(400):
        draw = random.Random(seed)
        path.write_bytes(whole)
        if seed % 4:
            document, tensors = parts(path)
            for _ in range(draw.randint(1, 2)):
                mutate(document, tensors, draw)
            write(path, document, tensors)
        else:
            at = draw.randrange(len(whole))
            path.write_bytes(whole[:at] + draw.randbytes(1) + whole[at + 1 :])
        try:
            model = sp.load(path)
        except ValueError:
            outcomes.add("refused")
            continue
        # Parameters are checked when they are used, as those of any estimator are.
        try:
            scores = model.set_params(device="cpu", verbose=False, n_jobs=1).transform(data[:3])
            assert np.isfinite(scores).all()
            if kind is sp.IncrementalPCA:
                model.partial_fit(data[:9]).transform(data[:3])
            outcomes.add("used")
        except (ValueError, TypeError):
            pass
    assert outcomes == {"refused", "used"}


@pytest.mark.parametrize("file", FIXTURES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_the_files_of_every_release_open(file):
    model, data = sp.load(file), rows()
    frame = pd.DataFrame(data, columns=COLUMNS) if hasattr(model, "feature_names_in_") else data
    assert_close(model.transform(frame[:20]), np.loadtxt(file.with_suffix(".txt")), 1e-9)
    if isinstance(model, sp.IncrementalPCA):
        weights = 0.5 ** (np.arange(len(data))[::-1] / (model.halflife or np.inf))
        expected = sp.PCA(3).fit_transform(data, sample_weight=weights)
        assert_close(model.partial_fit(data[ROWS_SEEN:]).transform(data), expected, 1e-9)
