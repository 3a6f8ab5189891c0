"""How a target of method version 1, which release 0.1.0 wrote, differs from today's."""

from collections.abc import Sequence

from rifl.results.targets import Target

ADDED = (
    "middle",
    "headline",
    "pool",
    "ladder",
    "tipping_share",
    "smallest_majority",
    "contradicted",
    "target_alone",
)
_SAME_CLIQUE_SEARCH = 300  # contributors


def worked_out_otherwise(target: Target, agree_on: str | Sequence[str]) -> tuple[str, ...]:
    """The fields of a recomputed target that version 1 would have filled in another way."""
    fields: list[str] = []
    one_statistic = target.pairs is not None and target.pairs.target_z and not target.pairs.model_z
    if agree_on != "model" and target.status != "too_few_sites" and not one_statistic:
        # Sites voted on the terms of `agree_on` alone.
        fields += ["resampled", "sites.score", "pairs", "comparators.vmc"]
    elif target.counts and target.counts.contributing > _SAME_CLIQUE_SEARCH:
        # The search for a clique in each resample had a larger budget.
        fields += ["resampled", "sites.score"]
    if target.status == "no_majority":
        # There could be a tipping point, no site departed on any term, and the target could be at fault
        # although a majority agreed on it.
        fields += ["tipping_point", "sites.departs_on", "terms_at_fault"]
    return tuple(fields)


def as_version_1(recomputed: Target, stated: Target, skipped: Sequence[str]) -> Target:
    """What `stated` must equal: the recomputed target, less what was added, with `skipped` taken on trust."""
    update = {field: Target.model_fields[field].default for field in ADDED}
    update |= {field: getattr(stated, field) for field in skipped if "." not in field}
    if len(stated.sites) == len(recomputed.sites):
        inner = [field.removeprefix("sites.") for field in skipped if field.startswith("sites.")]
        update["sites"] = tuple(
            ours.model_copy(update={field: getattr(theirs, field) for field in inner})
            for ours, theirs in zip(recomputed.sites, stated.sites, strict=True)
        )
    if "comparators.vmc" in skipped:
        update["comparators"] = tuple(
            stated.comparator("vmc") or ours if ours.method == "vmc" else ours
            for ours in recomputed.comparators
        )
    return recomputed.model_copy(update=update)
