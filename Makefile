# Every directory that contains a go.mod. go.work lists the same directories.
MODULES := $(sort $(patsubst %/go.mod,%,$(shell find . -name '.?*' -prune -o -name go.mod -print)))

# Prefixes for a command that needs a server. With them, a missing server fails the tests instead of skipping them.
WITH_SERVER = set -e; \
	RATELIMITER_TEST_SERVER=$$(scripts/test-server.sh); \
	export RATELIMITER_TEST_SERVER RATELIMITER_REQUIRE_SERVER=1; \
	"$$RATELIMITER_TEST_SERVER" --version;
WITH_POSTGRES = RATELIMITER_TEST_POSTGRES=$$(scripts/test-postgres.sh); export RATELIMITER_TEST_POSTGRES;

LINT_VERSION := v2.16.0
LINT := $(CURDIR)/.tools/golangci-lint-$(LINT_VERSION)/golangci-lint

.PHONY: build test lint soak soak-sql bench release

# Builds each module from its own go.mod, without the workspace, as an importing module does.
build:
	set -e; for module in $(MODULES); do GOWORK=off go build -C $$module -o /dev/null ./...; done

# Runs every test with the race detector, against real servers. A skipped test is a failure.
# The scale tests, which are too large for the race detector, then run without it.
test:
	@$(WITH_SERVER) $(WITH_POSTGRES) \
	scripts/go-test.sh -race -count=1 -p 3 $(MODULES:%=%/...); \
	scripts/go-test.sh -count=1 -run '^TestAtScale' ./test/faultinjection ./internal/calendar

lint:
	test -x "$(LINT)" || GOBIN="$$(dirname "$(LINT)")" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	set -e; for module in $(MODULES); do (cd $$module && go vet -tags soak ./... && "$(LINT)" run --build-tags soak ./...); done

# Runs three limiter processes with random fault injection. SOAK_SEED replays the faults of an earlier run.
SOAK_LENGTH ?= 10m
soak:
	@$(WITH_SERVER) \
	go test -tags soak -count=1 -timeout 0 -v ./test/soak -length $(SOAK_LENGTH) $(SOAK_SEED:%=-seed %)

# Writes short-lived keys to PostgreSQL and SQLite. The sweeper must delete every expired row without stalling any call.
SOAK_KEYS ?= 10000000
soak-sql:
	@set -e; $(WITH_POSTGRES) \
	go test -tags soak -count=1 -timeout 0 -v -run ShortLivedKeys ./test/sql -keys $(SOAK_KEYS)

# Prints the table of docs/performance.md, in about seven minutes. ROWS is a regular expression that selects rows by name.
# PROFILE is the output file for a CPU profile of this library in the last row. BENCHFLAGS=-all prints every baseline:
#   make bench ROWS='Valkey Allow, 16' PROFILE=cpu.prof BENCHFLAGS='-rounds 3 -all'
# BENCH is a pattern for go test -bench, which selects the benchmarks that have no baseline.
BENCH ?= Compare/($(value ROWS))
bench:
	@$(WITH_SERVER) $(WITH_POSTGRES) \
	go test -C bench -run '^$$' -bench '$(BENCH)' $(if $(filter Compare%,$(BENCH)),-benchtime=1x,-benchtime=300ms -count=5) -timeout 30m . \
		$(if $(PROFILE),-profile '$(abspath $(PROFILE))') $(BENCHFLAGS)

# Commits and tags every published module, and prints what to push: make release VERSION=v0.1.0.
# scripts/test-release.sh tests it in a scratch clone.
release:
	@scripts/release.sh "$$VERSION"
