"""Roots the site at the repository, so that a link means the same there as it does in a clone."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PATTERNS = """*.md LICENSE CITATION.cff docs/**/*.md docs/*.css examples/*.* leaderboard/**/*.*
benchmarks/*.csv benchmarks/studies/**/*.* benchmarks/offpath_bench/matrices/*
benchmarks/offpath_leaderboard/claims.py"""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = sorted(path.relative_to(ROOT) for pattern in PATTERNS.split() for path in ROOT.glob(pattern))
    own = [File(path.as_posix(), str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*of_theme, *own])
