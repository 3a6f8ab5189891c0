"""Deciding what leaves: approval, the draft of an answer, and the gate."""
