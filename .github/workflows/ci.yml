name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test, test-interop]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The rollback test runs an earlier release from git's history.
          fetch-depth: 0
      - run: make ${{ matrix.target }}

  images:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --file services/etl_trigger/Dockerfile --build-arg RELEASE=ci .
      - run: docker build --file services/etl_express/Dockerfile --build-arg RELEASE=ci .
      - run: docker build --file services/etl_lineage/Dockerfile .

  # Off until the repository's variable DEPLOY_DEV is "true".
  deploy-dev:
    if: github.event_name == 'push' && vars.DEPLOY_DEV == 'true'
    needs: [check, images]
    permissions:
      contents: read
      id-token: write
    uses: ./.github/workflows/deploy.yml
    with:
      stage: dev
