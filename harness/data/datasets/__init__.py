"""The built-in datasets, one file each, and a user's manifest. Importing them registers them, as it does a plugin's."""

from harness.data.datasets.llcm import LLCM
from harness.data.datasets.manifest import OWN_DATA
from harness.data.datasets.regdb import REGDB
from harness.data.datasets.sysu import SYSU

__all__ = ["LLCM", "OWN_DATA", "REGDB", "SYSU"]
