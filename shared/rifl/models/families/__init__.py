"""The families that a study may name. The study parser imports this, so it loads nothing beyond NumPy."""

from rifl.models.families.cox import Cox
from rifl.models.families.fine_gray import FineGray
from rifl.models.families.gaussian import Gaussian
from rifl.models.families.logistic import Logistic
from rifl.models.families.poisson import Poisson, RiskRatio
from rifl.models.family import Family

FAMILIES: dict[str, Family] = {
    family.name: family for family in (Logistic(), Gaussian(), Poisson(), RiskRatio(), Cox(), FineGray())
}
