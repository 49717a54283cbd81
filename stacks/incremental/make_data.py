"""Writes digits that the first model has not seen the like of: the same ones, moved a pixel to the right.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository).
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

digits = load_digits()
moved = np.roll(digits.images, 1, axis=2).reshape(-1, 64)
np.savetxt(sys.argv[1], np.column_stack([digits.target, moved]), fmt="%d", delimiter=",")
