"""Follows every path through a call, within one trace."""
