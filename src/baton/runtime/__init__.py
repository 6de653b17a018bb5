"""Load and run compiled programs. Nothing here imports the compiler."""
