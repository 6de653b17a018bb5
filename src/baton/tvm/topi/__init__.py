"""`tvm.topi`: Relay's operators, applied to tensors, with topi's own parameters and defaults."""

from baton.graph import OPERATORS
from baton.tvm.relay.op import FUNCTIONS
from baton.tvm.topi import image, nn, ordering, schedules, tag, transform, utils, vision
from baton.tvm.topi.calling import all_on_tensors, renamed
from baton.tvm.topi.elementwise import on_floats, promoting

globals().update(
    {
        name: promoting(function)
        if name in OPERATORS and OPERATORS[name].operand_names(2) == ["lhs", "rhs"]
        else function
        for name, function in all_on_tensors(FUNCTIONS).items()
    }
)
globals().update({name: getattr(part, name) for part in (ordering, transform) for name in part.__all__})
globals().update({name: on_floats(globals()[name]) for name in ("log", "log2", "log10", "rsqrt", "sqrt")})

_RENAMED = {
    "x": """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp fast_erf fast_exp fast_tanh floor
        fixed_point_multiply identity isfinite isinf isnan log log10 log2 negative reinterpret round rsqrt
        sigmoid sign sin sinh sqrt tan tanh trunc""",
    "a": "expand_dims gather_nd repeat reverse_sequence squeeze stack strided_set take tile transpose",
    "a_tuple": "concatenate meshgrid",
    "array": "ndarray_size shape",
    "ary": "split",
    "x n": "left_shift right_shift",
}
"""What topi calls the first parameters of the functions that are otherwise Relay's."""

globals().update(
    {
        name: renamed(globals()[name], *first.split())
        for first, names in _RENAMED.items()
        for name in names.split()
    }
)
