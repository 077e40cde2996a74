name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # A change gets .ci/run. The weekly run, and one that is started by hand, get the slow checks.
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    container:
      # A wheel needs the glibc that it was built with, so this is the oldest supported system.
      image: debian:12
      # The wheel's check enters a bare Debian tree through a user namespace.
      options: --privileged
    env:
      IS_SLOW: ${{ github.event_name == 'schedule' || github.event_name == 'workflow_dispatch' }}
      CCACHE_DIR: /ccache
    steps:
      - name: Install git and the CUDA compiler
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends ca-certificates curl git
          curl -fsSLO https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg -i cuda-keyring_1.1-1_all.deb
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends cuda-nvcc-13-0 cuda-cudart-dev-13-0 \
            libcurand-dev-13-0 libcublas-dev-13-0 libnccl-dev
          echo /usr/local/cuda/bin >>"$GITHUB_PATH"
          git config --global --add safe.directory '*'

      - uses: actions/checkout@v4

      - uses: mamba-org/setup-micromamba@v3
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none

      - uses: actions/cache@v4
        with:
          path: /ccache
          key: ccache-${{ github.run_id }}
          restore-keys: ccache-

      - if: env.IS_SLOW == 'false'
        run: .ci/run

      - if: env.IS_SLOW == 'true'
        run: ./dev test --full

      - if: env.IS_SLOW == 'true'
        uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: build/wheel/*.whl
