"""The papers' comparison tables, cost table and pictures, and their published numbers."""

from paper_tables import hiw, ssrl

ARTIFACTS = (*ssrl.ARTIFACTS, *hiw.ARTIFACTS)
