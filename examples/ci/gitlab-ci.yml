# Copy to .gitlab-ci.yml, and fill in SOURCE, TENSORRT and the GPU runner's tag.
stages: [screen, prove]

variables:
  SOURCE: git+https://git.example.com/you/trt-recipe.git@COMMIT
  TENSORRT: tensorrt-cu12==10.3.0  # the deployment's release: no other loads the engines
  TRT_RECIPE_CACHE: .trt-recipe-cache

.trt-recipe:
  image: python:3.12
  cache:
    key: $CI_JOB_NAME_SLUG
    paths: [.trt-recipe-cache/]
    when: always
  after_script:
    # The copies of the last accepted result would be counted as tests a second time.
    - find . -path './artifacts/*/last-accepted' -prune -exec rm -r {} +
    - find . -path './artifacts/*/report.md' -exec cat {} \; -exec echo \; > summary.md
    - trt-recipe cache prune --max-size 5GB
  artifacts:
    when: always
    expose_as: Engine reports
    paths: [summary.md, artifacts/]
    reports:
      junit: artifacts/**/junit.xml

cpu:
  extends: .trt-recipe
  stage: screen
  before_script:
    - pip install "trt-recipe @ $SOURCE"
  script:
    - trt-recipe check recipes --locked
    - trt-recipe run recipes --locked --set acceptance.evidence=best-available

gpu:
  extends: .trt-recipe
  stage: prove
  tags: [gpu]
  dependencies: []  # the CPU job's results are not this job's
  before_script:
    - pip install "trt-recipe @ $SOURCE" "$TENSORRT"
  script:
    - trt-recipe run recipes --locked --set acceptance.evidence=engine
