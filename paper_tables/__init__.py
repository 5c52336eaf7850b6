"""The built-in papers: their comparison tables, cost table and figures, and their published numbers."""

from paper_tables import hiw, rivals, ssrl

SSRL, HIW_NET, RIVALS = ssrl.PAPER, hiw.PAPER, rivals.PAPER
PAPERS = (SSRL, HIW_NET, RIVALS)
