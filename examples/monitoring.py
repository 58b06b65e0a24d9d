"""Watch a simulated plant with Hotelling's T² and the residual Q, and name its faulty sensor."""

import numpy as np
import pandas as pd

import seraplot as sp

rng = np.random.default_rng(0)
response = rng.standard_normal((4, 30))
sensors = [f"{kind} {unit}" for kind in ("flow", "pressure", "temperature") for unit in range(10)]


def readings(rows, surge=0.0):
    """Four hidden quantities drive all the sensors. A surge moves the first of them."""
    hidden = rng.standard_normal((rows, 4))
    hidden[:, 0] += surge
    return pd.DataFrame(100 + hidden @ response + 0.2 * rng.standard_normal((rows, 30)), columns=sensors)


pca = sp.PCA(4, scale=True).fit(readings(5000))
limits = pca.control_limits(readings(5000), confidence=0.99)
print(f"99% limits: T² {limits.t2:.1f}, Q {limits.q:.2f}\n")

drifting = readings(2000)
drifting["pressure 7"] += 3

# A surge keeps the sensors consistent, so T² sees it. One bad sensor breaks their pattern, so Q does.
periods = {"normal": readings(2000), "surge": readings(2000, surge=6), "a sensor drifts": drifting}
print(f"{'alarms':16}{'T²':>7}{'Q':>8}")
for name, X in periods.items():
    t2, q = np.mean(pca.hotelling_t2(X) > limits.t2), np.mean(pca.reconstruction_error(X) > limits.q)
    print(f"{name:16}{t2:7.1%}{q:8.1%}")

# A z-score says how far a reading is from what the other sensors predict for it.
alarms = drifting[pca.reconstruction_error(drifting) > limits.q]
z = pca.contributions(alarms, "z")
blamed = z.abs().idxmax(axis=1).value_counts(normalize=True)
faulty = blamed.index[0]
print(f"\n{blamed[faulty]:.0%} of the Q alarms point at {faulty}, with a mean z of {z[faulty].mean():+.1f}")
