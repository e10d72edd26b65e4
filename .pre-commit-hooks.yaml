- id: trt-recipe-check
  name: trt-recipe check
  description: Check recipes, their overrides and their lock files against the model. Builds nothing.
  language: python
  entry: trt-recipe check
  # A changed model, sample, lock file or base recipe can break a recipe that did not change, so all are checked.
  pass_filenames: false
  args: [recipes]
  files: ^recipes/
