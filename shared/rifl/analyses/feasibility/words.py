"""What a report says of feasibility."""

from rifl.analyses.kind import Words

WORDS = Words("Feasibility")
