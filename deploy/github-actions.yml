# Copy to .github/workflows/engine.yml. Push the two images to your registry (see docs/deployment.md),
# and name them in the repository variables TRTBUILD_SLIM_IMAGE and TRTBUILD_CUDA_IMAGE. The jobs log in
# with the secrets REGISTRY_USER and REGISTRY_TOKEN, or else with their own token, which GitHub's registry takes.
name: Engine

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read
  packages: read

env:
  CONFIG: configs/model.yaml
  TENSORRT: "11.4" # the release in the CUDA image
  TRTBUILD_CACHE_DIR: .trtbuild-cache

jobs:
  prepare:
    name: Convert, rewrite and verify on a CPU
    runs-on: ubuntu-24.04
    container:
      image: ${{ vars.TRTBUILD_SLIM_IMAGE }}
      credentials:
        username: ${{ secrets.REGISTRY_USER || github.actor }}
        password: ${{ secrets.REGISTRY_TOKEN || github.token }}
      options: --user root # the runner's folders are not writable by the image's own user
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      # Fetch the model here if it is not in the repository.
      - uses: actions/cache@v4
        with:
          path: ${{ env.TRTBUILD_CACHE_DIR }}
          key: trtbuild-${{ github.run_id }}
          restore-keys: trtbuild-
      # trtbuild adds its Markdown summary to the job page by itself.
      - run: trtbuild build "$CONFIG" -o out --until verify --set engine.version="$TENSORRT"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }} # a failure leaves its report in out/failed
        with:
          name: prepared
          path: out

  finish:
    name: Build and time on the target GPU
    needs: prepare
    runs-on: [self-hosted, linux] # add the label of the runners that have your GPU
    container:
      image: ${{ vars.TRTBUILD_CUDA_IMAGE }}
      credentials:
        username: ${{ secrets.REGISTRY_USER || github.actor }}
        password: ${{ secrets.REGISTRY_TOKEN || github.token }}
      options: --user root --gpus all
    steps:
      - run: rm -rf out # a self-hosted runner keeps its workspace
      - uses: actions/download-artifact@v4
        with:
          name: prepared
          path: out
      - run: trtbuild build out --strict
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: engine
          path: out
