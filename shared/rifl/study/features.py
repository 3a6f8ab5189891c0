"""What an agent must understand in order to take part in a study."""

from rifl.study.study import Study

FEATURES: frozenset[str] = frozenset({"analyses"})


def required(study: Study) -> frozenset[str]:
    return frozenset({"analyses"})
