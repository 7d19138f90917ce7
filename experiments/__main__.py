"""The `jaxwm` console script: `jaxwm train ...` is `python -m experiments.train ...`."""

import importlib
import sys

COMMANDS = {
    "inspect": "show how your logs are read, and what is suspect in them",
    "train": "train a world model and export it",
    "evaluate": "score exports on held-out episodes",
    "predict": "write a log's predictions as a table",
    "export": "write an export from a run's checkpoint",
    "collect": "simulate OGBench play data",
    "cart": "the cart lab: does a model help an agent act?",
    "control": "solve OGBench's cube goals by planning in a model",
    "ablation": "see what each part of the rollout recipe gains",
    "benchmark": "time jaxwm against PyTorch and NumPy",
}


def main() -> None:
    name, *options = sys.argv[1:] or ["--help"]
    if name in COMMANDS:
        importlib.import_module(f"experiments.{name}").main(options)
    elif name in ("-h", "--help"):
        print("usage: jaxwm COMMAND [--help]\n")
        print("\n".join(f"  {command:11}{purpose}" for command, purpose in COMMANDS.items()))
    else:
        sys.exit(f"error: unknown command {name!r}; choose from {', '.join(COMMANDS)}")


if __name__ == "__main__":
    main()
