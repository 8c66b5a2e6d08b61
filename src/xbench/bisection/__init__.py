"""--bisect: find the release of a framework that changed a time.

search.py halves the range, and knows only versions and ratios. runs.py times releases side by
side, releases.py lists and installs them, and account.py puts the outcome into words.
"""

from xbench.bisection.command import Bisection

__all__ = ["Bisection"]
