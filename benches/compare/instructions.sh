#!/usr/bin/env bash
# Counts the instructions of one call in each case, with valgrind. It leaves the profiles in
# target/, for callgrind_annotate. Usage: instructions.sh [CASE...]
set -euo pipefail
cd "$(dirname "$0")"
cargo build --release --quiet --bin compare

(($#)) || set -- bare "by hand" PolicyLayer execute "an empty layer" "route by hand" route \
    "route with retry" "a bare client" "client by hand" "client under standard" "among 3 endpoints"
for case; do
    valgrind --tool=callgrind --callgrind-out-file="target/$case.callgrind" \
        --toggle-collect='*Case::new::repeat*' target/release/compare count "$case" 21000 2>&1 |
        awk -v name="$case" '/Collected/ { print name ": " int($4 / 21000) }'
done
