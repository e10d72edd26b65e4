"""For each stage: its parameters, its result, and the function that declares its task. All import quickly."""
