"""The true answers for samples: finding them, reading them, and matching them to their samples."""
