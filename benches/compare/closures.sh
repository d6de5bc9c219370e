#!/usr/bin/env bash
# Prints what each further `execute` closure adds to a release build: its time, and its code.
set -euo pipefail
cd "$(dirname "$0")"

# Prints the seconds that the program alone takes to build, and its bytes.
build() {
    touch src/bin/closures.rs
    local began=$EPOCHREALTIME
    cargo rustc --release --quiet --bin closures -- -C debuginfo=0 "$@"
    size target/release/closures | awk -v began="$began" -v ended="$EPOCHREALTIME" 'NR == 2 { print ended - began, $1 + $2 }'
}

build >/dev/null
{ build; build --cfg eleven; } |
    awk 'NR == 1 { s = $1; b = $2 } NR == 2 { printf "each closure: %.2f s, %.0f KiB\n", ($1 - s) / 10, ($2 - b) / 10240 }'
