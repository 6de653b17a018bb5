"""Schedules: rewrites of a kernel that keep its meaning, or refuse with the reason."""

from baton.loops.schedule.schedule import Schedule

__all__ = ["Schedule"]
