import sys
from pathlib import Path

if __name__ == "__main__":
    # `python -m` looks in the working folder first, where a user's reports.py or ablations.py would hide our packages.
    if Path(sys.path[0]) == Path.cwd() != Path(__file__).parents[1]:
        sys.path.append(sys.path.pop(0))
    from harness.cli import main

    main()
