from pathlib import Path

from tests.release.surface import surface


def test_the_public_surface_is_the_promised_one():
    """It may grow: add to surface.txt. Nothing that a release had there may go."""
    assert list(surface()) == Path(__file__).with_name("surface.txt").read_text("utf-8").splitlines()
