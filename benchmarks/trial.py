"""One of the small models, built and ready to export."""

import torch
import transformers
from torch.export import Dim

from benchmarks.small_models import ARCHITECTURES

TEXT_INPUTS = ("input_ids", "attention_mask")


class Trial(torch.nn.Module):
    """A seeded model that takes tensors by position and gives a tuple.

    It is traced on `examples`, and must then give `expected` for the inputs that are `given`.
    """

    def __init__(self, name: str, is_dynamic: bool) -> None:
        super().__init__()
        self.name, self.is_dynamic, architecture = name, is_dynamic, ARCHITECTURES[name]
        torch.manual_seed(0)
        model_class = getattr(transformers, architecture.model_class)
        config = model_class.config_class(**architecture.config)
        config.use_cache = False
        self.model, self.outputs = model_class(config), architecture.outputs
        for weight in self.model.parameters():
            # Many start as zeros or ones, which would hide a fault in what they multiply.
            weight.data += 0.05 * torch.randn_like(weight)
        self.eval()

        examples = architecture.inputs()
        # A model that takes no mask is a recurrent one, whose trace is unrolled to one length.
        lengths = TEXT_INPUTS if "attention_mask" in examples else ()
        axes = {key: {0: "batch", 1: "length"} if key in lengths else {0: "batch"} for key in examples}
        self.examples = tuple(examples.values())
        self.axes = axes if is_dynamic else None
        self.dynamic_shapes = (
            (tuple([dict.fromkeys(x, Dim.AUTO) for x in axes.values()]),) if is_dynamic else None
        )
        self.given = examples
        if is_dynamic:
            self.given = {key: (x[:, :11] if key in lengths else x)[[1, 0, 1]] for key, x in examples.items()}
        self.expected = [x.numpy() for x in self(*self.given.values())]

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.given, inputs, strict=True)))
        return tuple([result[name] for name in self.outputs])
