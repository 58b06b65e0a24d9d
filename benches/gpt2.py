"""The first blocks of GPT-2 in NumPy, for real activations without a deep-learning library."""

import numpy as np
import scipy.special

HEADS = 12


def residual_stream(weights, tokens, blocks):
    """The state of each token after this many blocks. `tokens` is (sequences, length)."""
    sequences, length = tokens.shape
    future = np.triu(np.full((length, length), -np.inf, np.float32), 1)

    def weight(name):
        return weights[f"transformer.{name}.weight"]

    def linear(x, name):
        return x @ weight(name) + weights[f"transformer.{name}.bias"]

    def layer_norm(x, name):
        z = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
        return z * weight(name) + weights[f"transformer.{name}.bias"]

    def attend(x):
        queries, keys, values = x.reshape(sequences, length, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        logits = queries @ keys.swapaxes(2, 3) / keys.shape[-1] ** 0.5 + future
        return (scipy.special.softmax(logits, axis=-1) @ values).swapaxes(1, 2).reshape(len(x), -1)

    def gelu(x):
        return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))

    x = (weight("wte")[tokens] + weight("wpe")[:length]).reshape(tokens.size, -1)
    for block in (f"h.{index}" for index in range(blocks)):
        attended = attend(linear(layer_norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn"))
        x += linear(attended, f"{block}.attn.c_proj")
        hidden = gelu(linear(layer_norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc"))
        x += linear(hidden, f"{block}.mlp.c_proj")
    return x
