"""Traces again where the general trace does not hold, as at size 1, and makes cases of those."""
