"""The keywords and the form of names, on which the lexer and the printer must agree."""

# TVM prints a variable's name as it is, so this also takes in `input.1`, `x:0` and `onnx::Conv_5`.
RAW_NAME = r"(?:[^\W\d]|/)(?:[\w/]|::|[.-]\w|:\d)*"

_WORDS = "def fn let if else type extern match free_var ref ref_read ref_write Tensor"
FIXED = {
    **{word: f"_{word.upper()}" for word in _WORDS.split()},
    **dict.fromkeys(["True", "False"], "BOOL"),
    **dict.fromkeys(["<", "<=", ">", ">="], "ORDER"),
    **dict.fromkeys(["==", "!="], "EQUALITY"),
    **dict.fromkeys("*/", "PRODUCT"),
    "match?": "MATCH_SOME",
    "match": "MATCH",
    "if": "IF",
    "_": "WILDCARD",
    "?": "ANY",
    "+": "PLUS",
    "-": "MINUS",
    "(": "_OPEN",
    ")": "CLOSE",
    "[": "_LEFT",
    "]": "_RIGHT",
    "{": "_BEGIN",
    "}": "_END",
    ",": "_COMMA",
    ";": "_THEN",
    ":": "_COLON",
    "=": "_IS",
    "->": "_GIVES",
    "=>": "_CHOOSES",
}
"""The kind of each token that is always spelled the same. The grammar drops those that start with `_`."""
