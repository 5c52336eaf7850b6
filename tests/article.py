"""An export's files in a two-column article."""

import re
import subprocess

ARTICLE = r"""\documentclass[twocolumn]{article}\usepackage[margin=2cm]{geometry}\usepackage{amssymb,booktabs,graphicx}
\begin{document}Text. %s\bibliographystyle{plain}\bibliography{references,mine}\end{document}"""


def output_of(folder, *command, **options):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compiled_text(export, more=""):
    """Compiles its tables and figures, checks the log and the fonts, and gives the PDF's words."""
    inputs = sorted([*export.glob("*-paper.tex"), *(pdf.with_suffix(".tex") for pdf in export.glob("*.pdf"))])
    (export / "article.tex").write_text(ARTICLE % (more + "".join(rf"\input{{{file.name}}}" for file in inputs)))
    (export / "mine.bib").write_text("@misc{theirs25, author={A. Rival}, title={Theirs}, year=2025}")
    output_of(export, "pdflatex", "-halt-on-error", "article")
    output_of(export, "bibtex", "article")
    output_of(export, "pdflatex", "-halt-on-error", "article")
    log = output_of(export, "pdflatex", "-halt-on-error", "article")
    assert not re.search("undefined|multiply.defined|Overfull", log)
    assert "Type 3" not in output_of(export, "pdffonts", "article.pdf")
    return " ".join(output_of(export, "pdftotext", "article.pdf", "-").split())
