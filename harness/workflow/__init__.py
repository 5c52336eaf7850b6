"""What the commands do, once their options are parsed. `run.py` is the main job."""
