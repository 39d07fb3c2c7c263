# Copy to .github/workflows/torch-overlay.yml in your fork of PyTorch. See docs/guide/ci.md.
name: torch-overlay

on:
  push:
    branches: ["release/**", "backport/release/**"]
  pull_request:
    branches: ["release/**"]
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
    outputs:
      released: ${{ steps.torch.outputs.released }}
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
      - name: Choose a Python that this release has wheels for
        id: python
        run: |
          case "$(cat version.txt)" in
            1.* | 2.0.*) echo version=3.10 ;;
            *) echo version=3.11 ;;
          esac >>"$GITHUB_OUTPUT"
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ steps.python.outputs.version }}
      - name: Install the torch of this branch's release
        id: torch
        run: |
          IFS=. read -r major minor _ <<<"$(cat version.txt)"
          known=$(python3 -m pip index versions torch)
          if ! grep -q " $major\.$minor\.[0-9]" <<<"$known"; then
            echo "::warning::There is no torch $major.$minor to install, so no test is run."
            echo released=false >>"$GITHUB_OUTPUT"
            exit
          fi
          # Before 2.3, torch cannot use NumPy 2.
          numpy=numpy
          if ((major * 100 + minor < 203)); then numpy="numpy<2"; fi
          python3 -m pip install "$numpy" "torch==$major.$minor.*"
          echo released=true >>"$GITHUB_OUTPUT"
      - name: Install torch-overlay
        run: |
          python3 -m venv "$RUNNER_TEMP/tool"
          "$RUNNER_TEMP/tool/bin/pip" install "${TORCH_OVERLAY:?Set this repository variable}"
      - name: Look for the fixes, where there is no torch to prove them on
        if: steps.torch.outputs.released != 'true'
        run: |
          read -ra required <<<"${REQUIRED_FIXES//$'\n'/ }"
          "$RUNNER_TEMP/tool/bin/torch-overlay" status --check "${required[@]}" --checkout .
      - name: Prove the fixes on this branch
        if: steps.torch.outputs.released == 'true'
        run: |
          read -ra required <<<"${REQUIRED_FIXES//$'\n'/ }"
          "$RUNNER_TEMP/tool/bin/torch-overlay" verify --as-is "${required[@]}" \
            --checkout . --python python3 \
            --device "$DEVICE" --require-devices \
            --report "$GITHUB_STEP_SUMMARY" --junit-xml "$RUNNER_TEMP/results.xml"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.torch.outputs.released == 'true' }}
        with:
          name: ${{ matrix.device }}
          path: ${{ runner.temp }}/results.xml

  gpu:
    # GPU_DEVICES is a repository variable such as ["cuda", "rocm"].
    #
    # This `if` does NOT protect your machines: a pull request runs its own copy of this file, and
    # can ask for any runner that the repository may use. So the runners are taken from a group,
    # which you must limit to this workflow on your release branches. See docs/guide/ci.md.
    needs: without-a-gpu
    if: >-
      vars.GPU_DEVICES != '' && needs.without-a-gpu.outputs.released == 'true' &&
      github.event_name != 'pull_request' && startsWith(github.ref, 'refs/heads/release/')
    runs-on:
      group: torch-overlay
      labels: [self-hosted, linux, "${{ matrix.device }}"]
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
