"""`exp` and `log` in single precision. A call to `math.exp` or `math.log` stops its loop from vectorising."""

import numpy as np

from phenoloom.runtime.kernels import kernel

f32 = np.float32
_LN2 = f32(np.log(2))
_ROOT_HALF_BITS = 0x3F3504F3


@kernel
def fast_log(x: np.float32) -> np.float32:
    """The logarithm of a positive number, to 1e-7: x = m * 2^n with m near 1, and log m by atanh's series."""
    bits = f32(x).view(np.int32)
    n = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> 23)
    m = np.int32(bits - (n << 23)).view(f32)
    s = (m - f32(1)) / (m + f32(1))
    q = s * s
    return f32(f32(n) * _LN2 + s * (f32(2) + q * (f32(2 / 3) + q * (f32(2 / 5) + q * f32(2 / 7)))))


@kernel
def fast_exp(x: np.float32) -> np.float32:
    """exp(x) for x <= 0, to 5e-6 of its value. It stops at exp(-40), clear of slow subnormal products."""
    x = x if x > f32(-40) else f32(-40)
    n = np.int32(x / _LN2 - f32(0.5))
    r = x - f32(n) * _LN2
    series = f32(1) + r * (
        f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * (f32(1 / 24) + r * f32(1 / 120))))
    )
    return f32(series * np.int32((n + 127) << 23).view(f32))
