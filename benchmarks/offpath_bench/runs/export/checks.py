"""Checks of an exported program's inputs, which stop it with a message in either format."""

import torch
from torch import Tensor

MESSAGE_KEY = "offpath.error"


class Checks:
    """Those of one call, made in their order.

    ONNX has no assertion. There a check looks up its number of faults in a table of one entry, which is an
    error for any number but 0, and a runtime reports the name of the node that failed.
    """

    def __init__(self, for_onnx: bool) -> None:
        self.for_onnx, self.zero = for_onnx, torch.zeros((), dtype=torch.int64)

    def refuse(self, faults: Tensor, message: str) -> None:
        if not self.for_onnx:
            torch._assert_async(~faults.any(), message)
            return
        self.zero = torch.onnx.ops.symbolic(
            "Gather",
            (torch.zeros(1, dtype=torch.int64), faults.long().sum() + self.zero),
            dtype=torch.int64,
            shape=(),
            metadata_props={MESSAGE_KEY: message},
        )

    def passed(self, output: Tensor) -> Tensor:
        """ONNX drops whatever the output does not depend on."""
        return output + self.zero if self.for_onnx else output


def name_checks(program: torch.onnx.ONNXProgram) -> None:
    """The exporter names each node itself."""
    for node in program.model.graph:
        if message := node.metadata_props.pop(MESSAGE_KEY, None):
            node.name = message
