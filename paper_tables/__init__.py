"""The built-in papers: their comparison tables, cost table and figures, and their published numbers."""

from paper_tables import hiw, ssrl

SSRL, HIW_NET = ssrl.PAPER, hiw.PAPER
