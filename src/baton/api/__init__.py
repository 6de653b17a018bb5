"""The public functions. `baton` exposes them lazily."""
