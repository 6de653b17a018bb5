"""Count how much of a model's attention the compiler fuses."""

from baton import ops
from baton.compiler.options import Observer
from baton.graph import Function, walk
from baton.passes.attention import attention_groups


class AttentionCounter(Observer):
    def __init__(self) -> None:
        self.fused = 0
        self.other_products = 0
        """Those of two computed tensors, which a missed attention leaves two of."""

    def before_pass(self, name: str, function: Function) -> None:
        if name == "fuse":
            groups = len(attention_groups(function))
            self.fused += groups
            self.other_products += sum(n.head is ops.matmul for n in walk(function.body)) - 2 * groups

    def __str__(self) -> str:
        return f"{self.fused} fused attention, {self.other_products} other products"
