.PHONY: demo down test neighbours bench release-check lint check-platforms generate

# Install Tollgate in a throwaway cluster and show it at work.
demo:
	@e2e/demo

# Stop the demo's cluster.
down:
	@e2e/cluster down

# The unit, golden, property and e2e tests.
test:
	cargo test --locked
	e2e/run

# Try Tollgate beside the real controllers, whose images and manifests are in the directory NEIGHBOURS.
neighbours:
	@e2e/neighbours/run "$(NEIGHBOURS)"

# Measure Tollgate beside its baselines, and print a table of ratios. With NEIGHBOURS, ktunnels is one of them.
bench:
	@benches/run

# Try the upgrade from the latest release, the Windows binary, and the image and the installs that a release ships.
release-check:
	cargo test --locked --test check_tree -- --ignored
	@e2e/run large_objects
	@e2e/run exclusive::volume
	@e2e/sign_in/run
	@fuzz/run 60
	@e2e/upgrade/run
	@e2e/windows/run
	@e2e/release

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test e2e -- -D warnings
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --examples --manifest-path fuzz/Cargo.toml --target-dir target/fuzz -- -D warnings
	git grep -lIE '^#!/usr/bin/env bash' | xargs shellcheck

# Type-check the code for macOS and Windows.
check-platforms:
	@.ci/check-platforms

# Rewrite the CRDs, the references and the golden files from the code.
generate:
	TOLLGATE_GENERATE=1 INSTA_UPDATE=always cargo test --lib
