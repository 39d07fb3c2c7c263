# torch-overlay on NVIDIA's PyTorch image. Build from the repository's root; see docs/guide/ci.md.
ARG BASE=nvcr.io/nvidia/pytorch:25.10-py3
FROM ${BASE}

# The tool gets an environment of its own, so nothing shadows a package of the image's.
COPY . /opt/torch-overlay
RUN python3 -m venv --without-pip /opt/tool \
    && PIP_CONSTRAINT= python3 -m pip --python /opt/tool/bin/python install --no-cache-dir /opt/torch-overlay
ENV TORCH_OVERLAY_PYTHON=/opt/tool/bin/python CI_REPORTS=/reports

# NVIDIA's own entrypoint sets up driver compatibility, so it goes first where the image has it.
ENV BASE_ENTRYPOINT=/opt/nvidia/nvidia_entrypoint.sh
ENTRYPOINT ["/opt/torch-overlay/ci/entrypoint", "cuda"]
