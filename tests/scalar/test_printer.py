from baton.base.dtype import int64
from baton.scalar import Var


def test_shared_parts_are_named_and_the_text_is_still_python():
    e, expected = Var("t", int64), 3
    for _ in range(40):
        e, expected = e * e % 1009 + e, expected * expected % 1009 + expected
    assert len(str(e)) < 5000
    assert eval(str(e), {"t": 3, "int64": int}) == expected


def test_short_shared_parts_are_written_out():
    x = Var("x", int64)
    assert str(x * x + x * x) == "x * x + x * x"
