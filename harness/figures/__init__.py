"""Drawers that know no paper."""
