"""Independent statements of what stages compute."""

import numpy as np
from scipy.signal import lfilter, lfilter_zi


def deriche(image, sigma, order=(0, 0), replicate=True):
    """The filter in its direct form, in float64, on SciPy's recursion."""
    down = _deriche_rows(image.astype(float), sigma, order[1], replicate)
    return _deriche_rows(down.swapaxes(0, 1), sigma, order[0], replicate).swapaxes(0, 1)


def _deriche_rows(x, sigma, order, replicate):
    alpha = 1.695 / sigma
    e = np.exp(-alpha)
    if order == 0:
        k = (1 - e) ** 2 / (1 + 2 * alpha * e - e * e)
        a = [k, k * (alpha - 1) * e, k * (alpha + 1) * e, -k * e * e]
    elif order == 1:
        c = (1 - e) ** 3 / (2 * (1 + e))
        a = [0, -c, c, 0]
    else:
        k, n = (1 - e * e) / (2 * alpha * e), -2 * (1 - e) ** 3 / (1 + e) ** 3
        a = [n, -n * (1 + k * alpha) * e, n * (1 - k * alpha) * e, -n * e * e]
    feedback = [1, -2 * e, e * e]

    def one_way(taps, samples):
        state = np.multiply.outer(lfilter_zi(taps, feedback), samples[0] * replicate)
        return lfilter(taps, feedback, samples, axis=0, zi=state)[0]

    return one_way([a[0], a[1], 0], x) + one_way([0, a[2], a[3]], x[::-1])[::-1]


def gamma(samples, g, peak=255):
    return np.rint(peak * (samples / peak) ** (1 / g))
