"""Baton's tests and benchmarks on a machine with a GPU: `python -m gpu_checks`.

Such a machine is often borrowed for minutes, with no network and someone else's packages. So the command
itself imports only the standard library, and can say what is missing before anything fails to import.
"""

from pathlib import Path

ROOT = Path(__file__).parent.parent
