# A tag such as v0.2.0 drafts a release. Run by hand, this only builds and tests.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: x64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with: { node-version: 24 }
      - name: Compare the tag with package.json
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(node -p 'require("./package.json").version')"
      - run: npm run build
      - run: npm run test:all
      - name: Pack the executable
        run: |
          mkdir release
          tar --create --owner=0 --group=0 --directory=dist \
            --use-compress-program='gzip -9' --file=release/trainagent-linux-${{ matrix.arch }}.tar.gz \
            trainagent trainagent.node trainagent.licenses.txt
          tar --create --owner=0 --group=0 --directory=dist/portable \
            --use-compress-program='gzip -9' --file=release/trainagent-portable-linux-${{ matrix.arch }}.tar.gz \
            bin lib licenses.txt
      - name: Pack the npm tarball
        if: matrix.arch == 'x64'
        run: npm pack --pack-destination release
      - uses: actions/upload-artifact@v7
        with: { name: "${{ matrix.arch }}", path: release }

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with: { merge-multiple: true }
      - run: sha256sum trainagent* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes trainagent* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
