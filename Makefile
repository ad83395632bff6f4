.PHONY: demo install test lint bench check-macos smoke-macos

demo:
	@scripts/install-tools run
	cargo run --locked --quiet -- demo

install:
	@scripts/install-tools run
	cargo install --locked --path .

test:
	@scripts/install-tools test
	cargo test --locked

lint:
	@scripts/install-tools lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck .ci/run scripts/* defaults/demo/*.sh

bench:
	@scripts/install-tools bench
	cargo bench --locked --bench bench -- $(ONLY)

check-macos:
	scripts/check-macos

smoke-macos:
	@scripts/install-tools run
	cargo build --locked
	scripts/smoke-macos target/debug/midwatch
