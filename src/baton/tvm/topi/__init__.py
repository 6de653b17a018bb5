"""`tvm.topi`: Relay's operators, applied to tensors. None of them has a second definition here."""

from baton.graph import OPERATORS
from baton.tvm.relay.op import FUNCTIONS
from baton.tvm.topi import image, nn, schedules, tag, transform, utils, vision
from baton.tvm.topi.calling import all_on_tensors
from baton.tvm.topi.elementwise import promoting

globals().update(
    {
        name: promoting(function)
        if name in OPERATORS and OPERATORS[name].operand_names(2) == ["lhs", "rhs"]
        else function
        for name, function in all_on_tensors(FUNCTIONS).items()
    }
)
globals().update({name: getattr(transform, name) for name in transform.__all__})
