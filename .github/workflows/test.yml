name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  environments:
    runs-on: ubuntu-latest
    outputs:
      names: ${{ steps.list.outputs.names }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        run: |
          pipx install tox && pipx inject tox tox-uv
          names=$({ tox list -d --no-desc; tox list -m stacks --no-desc; } | sort -u | jq -Rnc '[inputs]')
          echo "names=$names" >> "$GITHUB_OUTPUT"

  tox:
    needs: environments
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        name: ${{ fromJSON(needs.environments.outputs.names) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run -e "$NAME"
        env:
          NAME: ${{ matrix.name }}
