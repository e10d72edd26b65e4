# Copy to .pre-commit-config.yaml, and fill in the repository and a tag or commit.
repos:
  - repo: https://git.example.com/you/trt-recipe.git
    rev: COMMIT
    hooks:
      - id: trt-recipe-check
        args: [recipes, --locked]
        files: ^(recipes|models|data)/
