# Copy into .gitlab-ci.yml. Push the two images to the project's registry (see docs/deployment.md).
variables:
  CONFIG: configs/model.yaml
  TENSORRT: "11.4" # the release in the CUDA image
  TRTBUILD_CACHE_DIR: $CI_PROJECT_DIR/.trtbuild-cache

.trtbuild:
  stage: build
  cache:
    key: $CI_JOB_NAME
    paths: [.trtbuild-cache]
    when: always
  artifacts:
    paths: [out, summary.md]
    when: always # a failure leaves its report in out/failed

prepare-engine:
  extends: .trtbuild
  image: $CI_REGISTRY_IMAGE/trtbuild:slim
  script:
    # Fetch the model here if it is not in the repository.
    - trtbuild build "$CONFIG" -o out --until verify --set engine.version="$TENSORRT" --summary summary.md

finish-engine:
  extends: .trtbuild
  needs: [prepare-engine]
  image: $CI_REGISTRY_IMAGE/trtbuild:cuda
  tags: [gpu] # a runner with `gpus = "all"` in its [runners.docker] section
  script:
    - trtbuild build out --strict --summary summary.md
