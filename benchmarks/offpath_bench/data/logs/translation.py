"""Between a user's columns and labels, and the arrays that a policy takes and gives."""

from offpath_bench.data.logs.spaces.answers import read_answers
from offpath_bench.data.logs.spaces.conforming import conformed
from offpath_bench.data.logs.spaces.decoding import Columns, as_frame, as_labels, image_names

__all__ = ["Columns", "as_frame", "as_labels", "conformed", "image_names", "read_answers"]
