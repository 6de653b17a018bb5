"""The node tests whose expected outputs Baton does not give, and why."""

from fnmatch import fnmatchcase

DISAGREEMENTS = {
    (
        "test_bernoulli*",
        "test_training_dropout",
        "test_training_dropout_mask",
        "test_training_dropout_default*",
    ): "The expected output is a draw from NumPy's generator, which the specification does not prescribe.",
    ("test_dft_inverse", "test_dft_inverse_opset19"): (
        "Rounding: where the exact answer is 0 the test expects its own error of 2e-7, to within 1e-7."
    ),
    ("test_attention_4d_causal_fp16_expanded",): (
        "Rounding: each step rounds to float16, and 2 of 192 results are two units from the test's."
    ),
    ("test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",): (
        "The test counts as padding the places past the input that `ceil_mode` adds. "
        "Baton counts only `pads`, as ONNX Runtime does."
    ),
}


def reason_for(test: str) -> str | None:
    reasons = (reason for names, reason in DISAGREEMENTS.items() for name in names if fnmatchcase(test, name))
    return next(reasons, None)
