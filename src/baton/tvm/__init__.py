"""TVM's Python interface, as names for what Baton does."""
