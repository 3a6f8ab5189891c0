"""What the generalised linear families share."""

from rifl.models.family import Family, FitOptions
from rifl.models.fit import Fit
from rifl.models.glm import Glm
from rifl.models.glm_diagnostics import GlmDiagnostics
from rifl.models.sample import Sample
from rifl.models.sandwich import at_least, require_units


class GlmFamily(Family):
    likelihood: type[Glm]

    def _fit(self, sample: Sample, options: FitOptions) -> Fit:
        model, robust = self.likelihood(sample), options.variance != "model"
        best = model.maximise(options.bias_reduced)
        cov = best.inverse * model.dispersion(best)
        dispersed = cov if model.estimates_dispersion and not robust else None
        if robust:
            require_units(sample, best)
            cov, floor = model.sandwich(best, jackknife=options.variance == "robust")
            if options.variance == "robust":
                cov, dispersed = at_least(cov, floor, best), floor
        coef, cov = best.coef * model.unit, cov[1:, 1:] * model.unit**2
        intercept = float(model.origin + coef[0] - coef[1:] @ model.centre)
        diagnostics = GlmDiagnostics(model, best, robust=robust, dispersed=dispersed)
        return Fit(coef[1:], cov, best.collinear[1:], best.separated[1:], diagnostics, intercept)
