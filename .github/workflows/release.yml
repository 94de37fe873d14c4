name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  macos:
    strategy:
      matrix:
        include:
          - { runner: macos-15, platform: macos-aarch64 }
          - { runner: macos-15-intel, platform: macos-x86_64 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-java@v4
        with: { distribution: temurin, java-version: 17 }
      - run: cargo xtask package
      # An artifact loses file modes; a tar file inside it does not.
      - name: Collect the binaries and libraries
        env:
          PLATFORM: ${{ matrix.platform }}
        run: |
          mkdir "$PLATFORM"
          find target/release -maxdepth 1 -type f -perm -u+x -exec cp {} "$PLATFORM" \;
          tar -cf "$PLATFORM.tar" "$PLATFORM"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: ${{ matrix.platform }}.tar

  release:
    needs: macos
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-java@v4
        with: { distribution: temurin, java-version: 17 }
      - run: .ci/run
      - uses: actions/download-artifact@v4
        with: { path: prebuilt, merge-multiple: true }
      - name: Install the cross toolchain
        run: |
          python3 -m venv "$RUNNER_TEMP/zig"
          "$RUNNER_TEMP/zig/bin/pip" install cargo-zigbuild
          echo "$RUNNER_TEMP/zig/bin" >> "$GITHUB_PATH"
          rustup target add aarch64-unknown-linux-gnu x86_64-unknown-linux-musl aarch64-unknown-linux-musl
      - name: Package
        run: |
          for archive in prebuilt/*.tar; do tar -xf "$archive" -C prebuilt; done
          cargo xtask package --release --prebuilt prebuilt/macos-aarch64 --prebuilt prebuilt/macos-x86_64
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes target/dist/*
        env:
          GH_TOKEN: ${{ github.token }}
