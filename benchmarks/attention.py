"""Count how much of a model's attention the compiler fuses."""

from baton import ops
from baton.compiler.options import Observer
from baton.graph import Constant, Function, walk
from baton.passes.attention import attention_groups


class AttentionCounter(Observer):
    def __init__(self) -> None:
        self.fused = 0
        self.other_products = 0
        """Those by something other than a weight. A missed attention leaves two."""

    def before_pass(self, name: str, function: Function) -> None:
        if name == "pack_contractions":
            products = [n for n in walk(function.body) if n.head is ops.matmul]
            self.other_products += sum(not isinstance(n.operands[1], Constant) for n in products)
        if name == "fuse":
            groups = len(attention_groups(function))
            self.fused += groups + sum(n.head is ops.attention for n in walk(function.body))
            self.other_products -= 2 * groups

    def __str__(self) -> str:
        return f"{self.fused} fused attention, {self.other_products} other products"
