#!/usr/bin/env bash
# Loads axum routes on loopback in turn, and prints for each the median of its requests a second
# over those of the bare route in the same round. Needs wrk. Usage: wrk.sh [ROUNDS]
set -euo pipefail
cd "$(dirname "$0")"
cargo build --release --quiet

coproc server { exec target/release/serve; }
trap 'kill $server_PID' EXIT
read -r url <&"${server[0]}"

rate() { wrk --threads 1 --connections 32 --duration 1s "$url/$1" | awk '/Non-2xx/ { exit 1 } /^Requests/ { print $2 }'; }
for _ in $(seq "${1:-21}"); do
    bare=$(rate bare)
    for route in all-five without-retry by-hand empty-layer; do
        awk "BEGIN { print \"$route\", $(rate $route) / $bare, $bare }"
    done
done | sort -k1,1 -k2,2n | awk -v rounds="${1:-21}" 'NR % rounds == int((rounds + 1) / 2) { print $1, $2, "of", $3, "a second" }'
