"""From a workspace's stored results to verdicts, pages and exports. Nothing here trains or needs the data."""
