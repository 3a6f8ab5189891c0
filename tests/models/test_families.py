import subprocess
import sys

import numpy as np
import pytest

from rifl.models.families import FAMILIES
from rifl.models.sample import Sample


def test_naming_the_families_loads_no_heavy_library():
    code = "import sys, rifl.models.families; print(*{'numba', 'scipy', 'threadpoolctl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


@pytest.mark.parametrize(("family", "shares"), [("logistic", [1, 0]), ("poisson", [2, 0]), ("cox", [2, 0])])
def test_events_are_counted_by_patient(family, shares):
    x, y, codes = np.zeros((3, 1)), np.array([1.0, 1, 0]), np.array([0, 0, 1])
    assert FAMILIES[family].events(Sample(x, y, patient=codes)).tolist() == shares
    assert FAMILIES[family].events(Sample(x, y, entry=np.zeros(3), cluster=codes)).tolist() == shares
    assert FAMILIES[family].events(Sample(x, y, cluster=codes)).tolist() == [1, 1, 0]
