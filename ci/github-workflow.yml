# Copy to .github/workflows/torch-overlay.yml in your fork of PyTorch. See docs/ci.md.
name: torch-overlay

on:
  push:
    branches: ["release/**", "backport/**"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # A repository variable: what pip installs torch-overlay from, such as a git+https address.
  TORCH_OVERLAY: ${{ vars.TORCH_OVERLAY }}
  # The fixes that this branch must have, with spaces between them. None stands for every safe fix.
  REQUIRED_FIXES: ""

jobs:
  without-a-gpu:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        device: ${{ fromJSON(vars.DEVICES || '["cpu"]') }}
    env:
      DEVICE: ${{ matrix.device }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # A fix that was adapted by hand is known by its commit.
          fetch-depth: 0
          filter: blob:none
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install the torch of this branch's release
        run: python3 -m pip install numpy "torch==$(cut -d. -f1,2 version.txt).*"
      - name: Install torch-overlay
        run: |
          python3 -m venv "$RUNNER_TEMP/tool"
          "$RUNNER_TEMP/tool/bin/pip" install "${TORCH_OVERLAY:?Set this repository variable}"
      - name: Prove the fixes on this branch
        run: |
          read -ra required <<<"${REQUIRED_FIXES//$'\n'/ }"
          "$RUNNER_TEMP/tool/bin/torch-overlay" verify --as-is "${required[@]}" \
            --checkout . --python python3 \
            --device "$DEVICE" --require-devices \
            --report "$GITHUB_STEP_SUMMARY" --junit-xml "$RUNNER_TEMP/results.xml"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: ${{ matrix.device }}
          path: ${{ runner.temp }}/results.xml

  gpu:
    # GPU_DEVICES is a repository variable such as ["cuda", "rocm"]. A pull request's code must
    # not run on your own machines before someone has read it.
    if: vars.GPU_DEVICES != '' && github.event_name != 'pull_request'
    runs-on: [self-hosted, linux, "${{ matrix.device }}"]
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        device: ${{ fromJSON(vars.GPU_DEVICES || '["cuda"]') }}
    env:
      DEVICE: ${{ matrix.device }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # A fix that was adapted by hand is known by its commit.
          fetch-depth: 0
          filter: blob:none
      - name: Install torch-overlay
        run: |
          python3 -m venv "$RUNNER_TEMP/tool"
          "$RUNNER_TEMP/tool/bin/pip" install "${TORCH_OVERLAY:?Set this repository variable}"
      - name: Prove the fixes on this branch
        run: |
          read -ra required <<<"${REQUIRED_FIXES//$'\n'/ }"
          "$RUNNER_TEMP/tool/bin/torch-overlay" verify --as-is "${required[@]}" \
            --checkout . --python python3 \
            --device "$DEVICE" --require-devices \
            --report "$GITHUB_STEP_SUMMARY" --junit-xml "$RUNNER_TEMP/results.xml"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: ${{ matrix.device }}
          path: ${{ runner.temp }}/results.xml
