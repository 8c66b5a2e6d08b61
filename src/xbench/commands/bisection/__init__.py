"""--bisect: find the release of a framework that changed a time."""

from xbench.commands.bisection.command import Bisection

__all__ = ["Bisection"]
