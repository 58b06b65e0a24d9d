"""The matrices that the benchmarks run on, made once and kept in benches/.cache."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.sparse
from gpt2 import residual_stream

CACHE = Path(__file__).parent / ".cache"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
WORDNET = Path("/usr/share/wordnet")
LICENCES = Path("/usr/share/common-licenses")
# Token embeddings: 30,522 x 384 and 50,257 x 768.
EMBEDDINGS = {
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", "embeddings.word_embeddings.weight"),
    "GPT-2": ("distilbert/distilgpt2", "transformer.wte.weight"),
}
BLOCK_WEIGHTS = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")

# Singular value number i, counted from 1.
SPECTRA = {
    "decaying": lambda i: i**-0.5,
    "flat": lambda i: i**0.0,
    "steep": lambda i: np.maximum(0.7**i, 1e-5),
}


class Unavailable(Exception):
    """The data is not on this machine. The message says how to get it."""


@dataclass(frozen=True)
class Source:
    """A function of this module and its arguments."""

    maker: str
    arguments: tuple = ()

    @property
    def key(self):
        return "-".join(map(str, (self.maker, *self.arguments)))

    def load(self):
        """An ordinary in-memory array or CSR matrix, never a memory map."""
        dense, sparse = CACHE / f"{self.key}.npy", CACHE / f"{self.key}.npz"
        if dense.exists():
            return np.load(dense)
        if sparse.exists():
            return scipy.sparse.load_npz(sparse)
        X = globals()[self.maker](*self.arguments)
        CACHE.mkdir(exist_ok=True)
        # Renamed when complete, so that an interrupted run leaves no half-written input.
        if scipy.sparse.issparse(X):
            scipy.sparse.save_npz(CACHE / "partial.npz", X, compressed=False)
            (CACHE / "partial.npz").replace(sparse)
        else:
            np.save(CACHE / "partial.npy", X)
            (CACHE / "partial.npy").replace(dense)
        return X


def gaussian(n, p, dtype):
    return np.random.default_rng(0).standard_normal((n, p), dtype=dtype)


def synthetic(n, p, dtype, spectrum):
    """Correlated columns of about unit variance, with means between 0.5 and 2."""
    rng = np.random.default_rng(0)
    rank = min(n, p)
    s = rng.permutation(SPECTRA[spectrum](np.arange(1.0, rank + 1)))
    latent = rng.standard_normal((n, rank), dtype=dtype)
    latent *= (s * np.sqrt(p / np.sum(s**2))).astype(dtype)
    # A cosine transform is an orthogonal mixing of the columns at log p operations a cell, not p.
    X = scipy.fft.dct(latent, type=4, n=p, norm="ortho", overwrite_x=True, workers=-1)
    X *= rng.choice([-1.0, 1.0], p).astype(dtype)
    X += rng.uniform(0.5, 2, p).astype(dtype)
    return X


def sensor_counts(n, p):
    """Readings of 12-bit converters: correlated channels, each with its own gain and offset."""
    rng = np.random.default_rng(1)
    X = synthetic(n, p, "float32", "decaying")
    X *= rng.uniform(50, 200, p).astype(np.float32)
    X += rng.uniform(1_000, 2_600, p).astype(np.float32)
    return X.round(out=X).clip(0, 4_095, out=X).astype(np.uint16)


def snapshots(times, points):
    """Three pulses that drift and diffuse along a line. The singular values fall to rounding level."""
    t, x = np.linspace(0, 1, times)[:, None], np.linspace(0, 1, points)
    X = np.zeros((times, points))
    for start, speed, width in [(0.15, 0.6, 0.02), (0.5, 0.2, 0.05), (0.8, -0.45, 0.03)]:
        variance = width**2 + 1e-3 * t
        X += width / np.sqrt(variance) * np.exp(-((x - start - speed * t) ** 2) / (2 * variance))
    return X


def fashion_mnist(dtype):
    """70,000 images of 28 x 28 pixels: bytes, or floats in [0, 1]."""
    files = [FASHION_MNIST / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")]
    if not all(file.exists() for file in files):
        raise Unavailable("needs Fashion-MNIST: apt-get install dataset-fashion-mnist")
    parts = [np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=16) for file in files]
    pixels = np.concatenate(parts).reshape(-1, 784)
    return pixels if dtype == "uint8" else pixels.astype(dtype) / 255


def wordnet_glosses():
    files = [WORDNET / f"data.{part}" for part in ("noun", "verb", "adj", "adv")]
    if not all(file.exists() for file in files):
        raise Unavailable("needs WordNet: apt-get install wordnet-base")
    lines = (line for file in files for line in file.read_text("latin-1").splitlines())
    # The licence at the top of each file is indented; entries are not.
    return [line.partition("|")[2] for line in lines if not line.startswith(" ")]


def wordnet_tfidf(longest_ngram=1, dtype="float64", every=1):
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(min_df=2, ngram_range=(1, longest_ngram), dtype=np.dtype(dtype).type)
    return vectorizer.fit_transform(wordnet_glosses()[::every]).sorted_indices()


def ratings(users, items, draws, dtype):
    """One to five stars from 16 hidden tastes, with long tails of activity and of popularity."""
    rng = np.random.default_rng(0)
    tastes = 16
    activity = rng.lognormal(0, 1, users)
    popularity = 1 / (20 + np.arange(items))
    user = rng.choice(users, draws, p=activity / activity.sum())
    # Users of one taste share an order of popularity.
    orders = np.array(
        [np.argsort(np.arange(1, items + 1) * rng.lognormal(0, 1, items)) for _ in range(tastes)]
    )
    item = orders[user % tastes, rng.choice(items, draws, p=popularity / popularity.sum())]
    X = scipy.sparse.csr_matrix((np.ones(draws, dtype), (user, item)), shape=(users, items))
    liking = 3.5 + rng.normal(0, 0.5, items)[X.indices] + rng.normal(0, 0.9, X.nnz)
    X.data[:] = np.clip(np.round(liking), 1, 5)
    return X


def genotypes(n, p, populations):
    """Allele counts of 0, 1 or 2 under the Balding-Nichols model: a few spikes over a flat bulk."""
    rng = np.random.default_rng(0)
    ancestral = rng.uniform(0.05, 0.5, p)
    groups = []
    for people in np.array_split(np.arange(n), populations):
        drift = rng.uniform(0.005, 0.05)
        frequency = rng.beta(ancestral * (1 - drift) / drift, (1 - ancestral) * (1 - drift) / drift)
        alleles = rng.random((2, len(people), p), dtype=np.float32) < frequency.astype(np.float32)
        groups.append(alleles.sum(axis=0, dtype=np.int8))
    return np.concatenate(groups)


def breast_cancer():
    from sklearn.datasets import load_breast_cancer

    return load_breast_cancer().data


def log_counts(n, p, density, dtype="float32"):
    """Like single-cell data: log(1 + count), with the counts' rates driven by 64 hidden factors."""
    rng = np.random.default_rng(0)
    factors, block_rows = 64, 2000
    strength = 0.5 / np.sqrt(np.arange(1, factors + 1))
    loadings = (strength[:, None] * rng.standard_normal((factors, p))).astype(np.float32)
    abundance = rng.standard_normal(p, dtype=np.float32)

    def rates(rows):
        return np.exp(rng.standard_normal((rows, factors), dtype=np.float32) @ loadings + abundance)

    sample, depth = rates(block_rows), 0.1
    for _ in range(20):
        depth *= density / float(np.mean(-np.expm1(-depth * sample)))
    blocks = []
    for start in range(0, n, block_rows):
        rate = depth * rates(min(block_rows, n - start))
        # Counts are drawn only for the cells that are not zero: Poisson draws are the slow part.
        seen = np.nonzero(rng.random(rate.shape, dtype=np.float32) < -np.expm1(-rate))
        values = np.log1p(1 + rng.poisson(rate[seen])).astype(dtype)
        blocks.append(scipy.sparse.csr_matrix((values, seen), shape=rate.shape))
    return scipy.sparse.vstack(blocks, format="csr")


def photo_patches(n, side, dtype):
    """Square colour patches of scikit-learn's two sample photographs."""
    from sklearn.datasets import load_sample_images
    from sklearn.feature_extraction.image import extract_patches_2d

    photos = load_sample_images().images
    patches = [extract_patches_2d(one, (side, side), max_patches=n // 2, random_state=0) for one in photos]
    return np.concatenate(patches).reshape(n, -1).astype(dtype)


def grey_patches(n, side):
    """A stand-in for portraits: a few hundred small grey photographs, with values in [0, 1]."""
    return photo_patches(n, side, "float64").reshape(n, -1, 3).mean(axis=2) / 255


def hub_file(repository, name):
    try:
        from huggingface_hub import hf_hub_download

        return hf_hub_download(repository, name)
    except (ImportError, OSError) as error:
        raise Unavailable(f"needs huggingface_hub and the Hugging Face Hub ({error})") from error


def model_weights(repository):
    path = hub_file(repository, "model.safetensors")
    from safetensors.numpy import load_file

    return load_file(path)


def word_embeddings(name):
    repository, tensor = EMBEDDINGS[name]
    return model_weights(repository)[tensor].astype(np.float32)


def block_weight(name):
    """One of BLOCK_WEIGHTS, from the fourth block of DistilGPT-2."""
    repository, _ = EMBEDDINGS["GPT-2"]
    return model_weights(repository)[f"transformer.h.3.{name}.weight"].astype(np.float32)


def glosses_text():
    return ".".join(gloss.rstrip() for gloss in wordnet_glosses()[::20])


def licences_text():
    files = sorted(file for file in LICENCES.glob("*") if not file.is_symlink())
    if not files:
        raise Unavailable(f"needs Debian's {LICENCES}")
    return " ".join(word for file in files for word in file.read_text("utf-8").split())


def manual_text():
    """Python's language reference, with its code and indentation. It changes a little with each release."""
    from pydoc_data.topics import topics

    return "\n".join(topics[name] for name in sorted(topics))


TEXTS = {"glosses": glosses_text, "licences": licences_text, "manual": manual_text}


def activations(sequences, length, blocks, text="glosses"):
    """DistilGPT-2's residual stream on one of TEXTS. The first token of each sequence is huge."""
    repository, _ = EMBEDDINGS["GPT-2"]
    weights = model_weights(repository)
    from tokenizers import Tokenizer

    ids = Tokenizer.from_file(hub_file(repository, "tokenizer.json")).compile().encode(TEXTS[text]()).ids
    tokens = np.reshape(ids[: sequences * length], (sequences, length))
    batches = np.array_split(tokens, max(1, sequences // 8))
    return np.concatenate([residual_stream(weights, batch, blocks) for batch in batches])
