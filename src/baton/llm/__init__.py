"""Language models, on the compiler's packed weights, attention and sessions."""
