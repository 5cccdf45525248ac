name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version: "1.26"}
      - run: go build ./... && go vet ./... && go -C bench vet ./... && go -C integration/browser vet ./... && go -C integration/recipes vet ./...
      - uses: golangci/golangci-lint-action@v8
        with: {version: v2.12.2}
      - uses: golangci/golangci-lint-action@v8
        with: {version: v2.12.2, working-directory: bench}
      - uses: golangci/golangci-lint-action@v8
        with: {version: v2.12.2, working-directory: integration/browser}
      - uses: golangci/golangci-lint-action@v8
        with: {version: v2.12.2, working-directory: integration/recipes}
      - run: .ci/api

  # What a machine with only Go gets, on the oldest Go that go.mod allows and on the newest.
  embedded:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    strategy:
      matrix:
        go: ["1.25", "1.26"]
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # the tests build the last release
      - uses: actions/setup-go@v5
        with:
          go-version: ${{ matrix.go }}
      - run: go test -race ./...
        env: {ACKQ_TEST_URL: embedded, ACKQ_TEST_DATABASES: sqlite}
      - run: .ci/install

  # The scenarios on the embedded broker as RabbitMQ 4.3.
  simulated:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version: "1.26"}
      - run: go test -count=1 ./integration
        env: {ACKQ_TEST_URL: embedded-4.3, ACKQ_TEST_DATABASES: sqlite}

  # The runner has Docker, PostgreSQL and Chrome. MariaDB comes from its image.
  rabbitmq:
    runs-on: ubuntu-24.04
    timeout-minutes: 35
    strategy:
      matrix:
        image: ["rabbitmq:4.2", "rabbitmq:3.13"]
    env:
      ACKQ_TEST_IMAGE: ${{ matrix.image }}
      ACKQ_TEST_REQUIRE: "1"
      ACKQ_TEST_DATABASES: sqlite,postgres,pgx,pgbouncer,mariadb
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # the tests build the last release
      - uses: actions/setup-go@v5
        with: {go-version: "1.26"}
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq pgbouncer
      - run: go test -race -count=1 -timeout 20m ./integration/...
      - run: go test -count=1 ./integration -run PipelineIsExact -pipeline postgres,mariadb
      - run: go -C integration/recipes test -race -count=1 .
      - run: go -C integration/browser test -race -count=1 .
        env: {ACKQ_TEST_CHROMIUM: google-chrome}
      - run: go run ./integration/campaign -silence 1m -resume 2m
        if: matrix.image == 'rabbitmq:4.2'
