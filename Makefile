# Each target does its own set-up. All need Rust 1.95 and a C compiler; the lab needs Linux.

CARGO ?= cargo

SCHEDULES ?= 400

.PHONY: build test test-units test-scenarios test-istio simulate release bench bench-scale bench-callers lint lint-page demo lab generate dist

build:
	$(CARGO) build --locked --workspace

# The unit tests are compiled and run beside the scenarios, which spend part of their time waiting.
test:
	$(CARGO) build --locked --workspace --bins --test '*'
	$(MAKE) --jobs=2 test-scenarios test-units

# The first line also lets the scenarios start before the second locks the build directory.
test-units:
	$(CARGO) test --locked --workspace --test layers --quiet
	TIDEGATE_SCHEDULES=$(SCHEDULES) $(CARGO) test --locked --workspace --lib --quiet

# More scenarios run at once than there are cores. Errors say what was awaited, and a backtrace on each would bury that.
test-scenarios:
	RUST_TEST_THREADS=12 RUST_LIB_BACKTRACE=0 $(CARGO) test --locked --workspace --test '*'

# Not part of `make test`: TIDEGATE_ISTIOD and TIDEGATE_ENVOY must name real programs. See e2e/README.md.
ISTIO_TESTS ?= istio:: upgrade::deployment upgrade::stateful_set
test-istio:
	@test -x "$(TIDEGATE_ISTIOD)" -a -x "$(TIDEGATE_ENVOY)" -a -d "$(TIDEGATE_UPSTREAM_CRDS)/istio-all" || { \
		echo "make test-istio needs these, which e2e/README.md describes:"; \
		echo "  TIDEGATE_ISTIOD         the path of istiod (pilot-discovery)"; \
		echo "  TIDEGATE_ENVOY          the path of Envoy"; \
		echo "  TIDEGATE_UPSTREAM_CRDS  a directory of other projects' CRDs, with Istio's in istio-all/"; \
		exit 1; } >&2
	$(CARGO) build --locked --workspace
	TIDEGATE_LAB_MESH=istio RUST_TEST_THREADS=4 RUST_LIB_BACKTRACE=0 \
		$(CARGO) test --locked --workspace --test scenarios -- --include-ignored $(ISTIO_TESTS)

simulate:
	TIDEGATE_SCHEDULES=$(SCHEDULES) $(CARGO) test --locked --package tidegate-fault-sim -- --nocapture

# BENCH takes flags, such as `--members 2 --rollouts 50`. Only the binary that is measured needs a release build.
RUN_BENCH = TIDEGATE_BIN="$$(realpath "$${CARGO_TARGET_DIR:-target}/release/tidegate")" \
	$(CARGO) bench --locked --workspace --profile dev --bench

release:
	$(CARGO) build --locked --release --workspace --bin tidegate

bench: release
	$(RUN_BENCH) fleet -- $(BENCH)

bench-scale: release
	ulimit -n "$$(ulimit -Hn)" && $(RUN_BENCH) scale -- $(BENCH)

bench-callers: release
	$(RUN_BENCH) callers -- $(BENCH)

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings

# The dashboard's JavaScript and CSS. This needs Node.js.
lint-page:
	cd src/dashboard/page && npx --yes --package typescript@7.1.2 tsc --project jsconfig.json --checkJs --strict
	cd src/dashboard/page && npx --yes @biomejs/biome@2.6.11 ci --error-on-warnings .
	npx --yes @biomejs/biome@2.6.11 ci --error-on-warnings --config-path src/dashboard/page e2e/tests/scenarios/dashboard/provider.mjs

demo: build
	@$(CARGO) run --locked --quiet --bin lab -- demo

lab: build
	@$(CARGO) run --locked --quiet --bin lab -- up

# The CRDs, the editors' schema and docs/reference/ are generated from the code.
generate:
	TIDEGATE_GENERATE=1 $(CARGO) test --locked --workspace --lib generated_files_are_current

VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
PLATFORM ?= $(shell uname -s | tr A-Z a-z)-$(shell uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
STAGED = dist/$(PLATFORM)

# An archive with the binary and the Helm charts. The first links to crds/ and deploy/, so links are followed.
dist:
	$(CARGO) build --locked --release --package tidegate
	rm -rf $(STAGED)
	mkdir -p $(STAGED)
	cp LICENSE "$${CARGO_TARGET_DIR:-target}/release/tidegate" $(STAGED)
	tar -czhf $(STAGED)/tidegate-$(VERSION).tgz -C charts tidegate
	tar -czf $(STAGED)/tidegate-agent-$(VERSION).tgz -C charts tidegate-agent
	tar -czf dist/tidegate-$(PLATFORM).tar.gz -C $(STAGED) LICENSE tidegate tidegate-$(VERSION).tgz tidegate-agent-$(VERSION).tgz
	rm -r $(STAGED)
