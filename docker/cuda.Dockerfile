# Classic TensorRT, pycuda and TensorFlow. Run it with `--gpus all`.
ARG CUDA=13
ARG BASE_13=nvidia/cuda:13.0.2
ARG BASE_12=nvidia/cuda:12.9.1

FROM ${BASE_13}-devel-ubuntu24.04 AS devel-13
FROM ${BASE_12}-devel-ubuntu24.04 AS devel-12
FROM ${BASE_13}-runtime-ubuntu24.04 AS runtime-13
FROM ${BASE_12}-runtime-ubuntu24.04 AS runtime-12

# pycuda compiles against the CUDA headers, which the final image does without.
# hadolint ignore=DL3006
FROM devel-${CUDA} AS dependencies

# The base image fixes the release; pinning single packages would break with each security update.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

ARG CUDA
ARG EXTRAS=tf,tensorrt,pycuda
ENV PIP_NO_CACHE_DIR=1 TRTBUILD_CUDA=${CUDA}
WORKDIR /src
COPY pyproject.toml constraints.txt docker/install.sh ./
COPY scripts/requirements.py scripts/
RUN ./install.sh dependencies /opt/trtbuild "$EXTRAS"

# hadolint ignore=DL3006
FROM runtime-${CUDA}

# git and LFS are for the checkout of a CI job that runs in this image. The compatibility driver would be
# mounted over an older one, and fails on GeForce cards.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git git-lfs make python3 \
    && rm -rf /var/lib/apt/lists/* /usr/local/cuda/compat \
    && useradd --create-home --uid 10001 trtbuild \
    && install --directory --mode 1777 /cache /work

COPY --from=dependencies /opt/trtbuild /opt/trtbuild
ARG CUDA
ENV PIP_NO_CACHE_DIR=1 TRTBUILD_CUDA=${CUDA}
WORKDIR /src
COPY pyproject.toml constraints.txt README.md docker/install.sh ./
COPY scripts/requirements.py scripts/
COPY trtbuild trtbuild
RUN ./install.sh package /opt/trtbuild

# HOME and USER are set so that any `--user UID:GID` works. The base would start only on a driver of its
# own minor release, which CUDA itself does not need.
ENV PATH=/opt/trtbuild/bin:$PATH \
    NVIDIA_REQUIRE_CUDA="cuda>=${CUDA}.0" \
    HOME=/tmp \
    USER=trtbuild \
    TRTBUILD_CACHE_DIR=/cache \
    TRTBUILD_PREINSTALLED=1
USER 10001
WORKDIR /work
# The base image's entry point prints a banner, which would spoil `--json`.
ENTRYPOINT []
CMD ["trtbuild", "--help"]
