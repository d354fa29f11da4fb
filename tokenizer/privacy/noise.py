"""The one source of the randomness that the guarantee rests on."""

import secrets

import numpy as np
from randomgen import ChaCha


def secure_generator() -> np.random.Generator:
    """ChaCha20 under a fresh 256-bit key from the operating system. It takes no seed, and its state is never stored."""
    return np.random.Generator(ChaCha(key=secrets.randbits(256), rounds=20))
