import warnings
from concurrent.futures import ThreadPoolExecutor

from baton.base.quiet import ignoring_warnings


def test_only_this_threads_matching_warnings_are_ignored():
    with warnings.catch_warnings(record=True, action="always") as caught, ThreadPoolExecutor(1) as other:
        with ignoring_warnings(FutureWarning, "old"):
            warnings.warn("old, here", FutureWarning, stacklevel=1)
            warnings.warn("new, here", FutureWarning, stacklevel=1)
            warnings.warn("old, of another category", stacklevel=1)
            other.submit(warnings.warn, "old, there", FutureWarning).result()
        warnings.warn("old, later", FutureWarning, stacklevel=1)
    messages = [str(x.message) for x in caught]
    assert messages == ["new, here", "old, of another category", "old, there", "old, later"]


def test_a_filter_that_is_set_meanwhile_is_kept():
    with warnings.catch_warnings():
        before = list(warnings.filters)
        with ignoring_warnings():
            warnings.filterwarnings("error", "theirs")
        assert warnings.filters[1:] == before
