"""Run Llama and its kin on the compiler's packed weights, attention and sessions."""

from baton.llm.loading import load
from baton.llm.model import LanguageModel, TokenSession

__all__ = ["LanguageModel", "TokenSession", "load"]
