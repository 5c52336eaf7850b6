"""Reads a workspace's scores, once, into what verdicts, pages and `harness.results` take."""
