"""The array type. Shapes and units are stated in docstrings."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
