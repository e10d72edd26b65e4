# Copy to .github/workflows/engines.yml, and fill in SOURCE, TENSORRT and the GPU runner's labels.
name: Engines

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  SOURCE: git+https://git.example.com/you/trt-recipe.git@COMMIT
  TENSORRT: tensorrt-cu12==10.3.0  # the deployment's release: no other loads the engines
  TRT_RECIPE_CACHE: .trt-recipe-cache

jobs:
  cpu:
    name: Check and emulate
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "trt-recipe @ $SOURCE"
      # A saved cache never changes, so each run saves its own and starts from the newest.
      - uses: actions/cache@v4
        with:
          path: ${{ env.TRT_RECIPE_CACHE }}
          key: trt-recipe-cpu-${{ github.run_id }}
          restore-keys: trt-recipe-cpu-
      - name: Check
        run: trt-recipe check recipes --locked
      - name: Emulate
        run: trt-recipe run recipes --locked --set acceptance.evidence=best-available
      - name: Trim the cache
        run: trt-recipe cache prune --max-size 2GB
      - name: Summarise
        if: ${{ !cancelled() }}
        run: find . -path './artifacts/*/report.md' -not -path '*/last-accepted/*' -exec cat {} \; -exec echo \; >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: cpu-reports
          path: |
            artifacts/**/report.*
            artifacts/**/junit.xml
            !artifacts/**/last-accepted/**

  gpu:
    name: Build and prove
    needs: cpu
    # A recipe can run code, so those of a fork stay off your machine.
    if: github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "trt-recipe @ $SOURCE" "$TENSORRT"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - uses: actions/cache@v4
        with:
          path: ${{ env.TRT_RECIPE_CACHE }}
          key: trt-recipe-gpu-${{ github.run_id }}
          restore-keys: trt-recipe-gpu-
      - name: Build and validate
        run: trt-recipe run recipes --locked --set acceptance.evidence=engine
      - name: Trim the cache
        run: trt-recipe cache prune --max-size 5GB
      - name: Summarise
        if: ${{ !cancelled() }}
        run: find . -path './artifacts/*/report.md' -not -path '*/last-accepted/*' -exec cat {} \; -exec echo \; >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: engines
          path: |
            artifacts/**/model.engine
            artifacts/**/build.log
            artifacts/**/report.*
            artifacts/**/junit.xml
            !artifacts/**/last-accepted/**
