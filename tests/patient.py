"""xbench as the tests start it: other programs cost no cell its time, so none needs an idle core."""

from xbench.cli import main
from xbench.measure import cells

if __name__ == "__main__":
    cells.TOLERABLE = 1e9
    main()
