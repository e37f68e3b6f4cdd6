"""Independent random streams from one seed."""

from offpath_bench.support.files import digest


def stream_seed(seed: int, *names: str | int) -> int:
    """The seed of the stream called `names`. It fits the 32 bits that NumPy's legacy seeding takes."""
    return int(digest([seed, *names]), 16) % 2**32
