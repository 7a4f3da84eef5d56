"""One build, from its config to its folder. `stages.py` has the stages in order."""
