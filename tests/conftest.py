import os
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["BATON_VERIFY"] = "1"

_cache = tempfile.TemporaryDirectory()
os.environ["BATON_CACHE_DIR"] = _cache.name
