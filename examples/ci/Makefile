# Rules to copy into your Makefile. All are phony: trt-recipe knows by content what is stale, and make only by time.
RECIPES ?= recipes
FLAGS ?=

.PHONY: check emulate lock engines

# Any machine. Fails on a mistyped key, an override that matches nothing or a stale lock file.
check:
	trt-recipe check $(RECIPES) --locked

# Any machine. Accepts CPU emulation, so it screens a change but proves no engine.
emulate:
	trt-recipe run $(RECIPES) --locked --set acceptance.evidence=best-available $(FLAGS)

# The target's GPU. Searches where a lock file is stale; commit what it writes.
lock:
	trt-recipe run $(RECIPES) $(FLAGS)

# The target's GPU. Succeeds only if every engine meets its recipe.
engines:
	trt-recipe run $(RECIPES) --locked --set acceptance.evidence=engine $(FLAGS)
