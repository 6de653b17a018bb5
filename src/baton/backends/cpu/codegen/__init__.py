"""Loop IR to LLVM IR, and that to an object file."""
