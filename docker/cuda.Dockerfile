# Classic TensorRT, pycuda and TensorFlow. Run it with `--gpus all`.
ARG CUDA=13.3.0

# pycuda compiles against the CUDA headers, which the final image does without.
FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS dependencies

# The base image fixes the release; pinning single packages would break with each security update.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=tf,tensorrt,pycuda
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY pyproject.toml constraints.txt docker/install.sh ./
RUN ./install.sh dependencies /opt/trtbuild "$EXTRAS"

FROM nvidia/cuda:${CUDA}-runtime-ubuntu24.04

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates make python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 trtbuild \
    && install --directory --mode 1777 /cache /work

COPY --from=dependencies /opt/trtbuild /opt/trtbuild
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY pyproject.toml constraints.txt README.md docker/install.sh ./
COPY trtbuild trtbuild
RUN ./install.sh package /opt/trtbuild

# HOME and USER are set so that any `--user UID:GID` works.
ENV PATH=/opt/trtbuild/bin:$PATH \
    HOME=/tmp \
    USER=trtbuild \
    TRTBUILD_CACHE_DIR=/cache \
    TRTBUILD_PREINSTALLED=1
USER 10001
WORKDIR /work
# The base image's entry point prints a banner, which would spoil `--json`.
ENTRYPOINT []
CMD ["trtbuild", "--help"]
