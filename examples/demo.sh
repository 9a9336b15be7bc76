#!/usr/bin/env bash
# The main job on the shop example, in a temporary directory. `dimkey` must be on the PATH.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$(dirname "$0")"/shop/* "$work"
cd "$work"
unset DIMKEY_SERVER

say() { printf '\n# %s\n' "$*"; }
run() {
  printf '$ %s\n' "$*"
  "$@" 2>&1
}

say "Declare the dimensions and the fact, and load the dimensions."
run dimkey apply schema.yaml
run dimkey upsert customer customers.csv
run dimkey upsert product products.csv

say "C17 moves to Bergen on 1 March. City is type 2, so she gets a second version with a new key."
run dimkey upsert customer customer_changes.csv --time-column changed_at
run dimkey history customer C17

say "Each sale gets the keys that were valid when it happened. What matches nothing gets -1."
run dimkey load sales sales.csv --out fact_sales.csv --unknown-out to_fix.csv
run cat fact_sales.csv

say "Every such value is in the garbage log, with where it came from."
run dimkey garbage
