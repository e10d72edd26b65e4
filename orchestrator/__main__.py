"""`python -m orchestrator` is `trt-recipe`."""

from orchestrator.cli.main import main

main()
