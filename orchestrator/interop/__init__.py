"""Other tools' commands in; bundles and model repositories out."""
