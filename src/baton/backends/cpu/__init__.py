"""The CPU back end: templates in loop IR, and LLVM code for them."""
