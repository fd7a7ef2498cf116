"""Random numbers that depend on the seed and on who they are for, never on row order or threads."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from phenoloom.runtime.arrays import Array


def text_keys(texts: Iterable[str]) -> Array:
    """A 64-bit hash of each text that is the same on every machine and in every release."""
    digests = b"".join([blake2b(text.encode(), digest_size=8).digest() for text in texts])
    return np.frombuffer(digests, dtype="<u8").astype(np.uint64)


def _stream(seed: int, purpose: tuple[object, ...]) -> int:
    return int(text_keys(["/".join(map(str, (seed, *purpose)))])[0])


def generator(seed: int, *purpose: object) -> np.random.Generator:
    """An independent generator for one purpose, such as `generator(seed, "bootstrap", 3)`."""
    return np.random.default_rng(_stream(seed, purpose))


def mix(keys: Array) -> Array:
    """Scramble 64-bit keys with the SplitMix64 finaliser. `mix(a ^ mix(b))` keys a pair."""
    z = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: Array = z ^ (z >> np.uint64(31))
    return mixed


def keyed_uniform(keys: Array, seed: int, *purpose: object) -> Array:
    """One draw from [0, 1) for each key, which does not depend on the other keys."""
    bits = mix(keys.astype(np.uint64) ^ np.uint64(_stream(seed, purpose)))
    return (bits >> np.uint64(11)) * 2.0**-53
