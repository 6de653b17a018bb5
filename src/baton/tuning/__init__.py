"""Choose kernels' plans by measurement. `session.py` is the place to start reading."""
