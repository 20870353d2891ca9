#!/bin/bash
# Fuzzes each target, or those named, for ten minutes or as libFuzzer's options say.
# Usage: fuzz.sh [TARGET...] [-max_total_time=SECONDS] [-OPTION=VALUE...]
set -euo pipefail

source_dir=$(realpath "$(dirname "$0")/..")
build_dir=$(realpath --canonicalize-missing "${IBDK_BUILD:-$source_dir/build}")-asan
"$source_dir/usertools/sanitize.sh" build asan tests/fuzz/fuzz

targets=() options=(-max_total_time=600 -timeout=60 -close_fd_mask=3 -print_final_stats=1)
for word; do
    if [[ $word == -* ]]; then options+=("$word"); else targets+=("$word"); fi
done
((${#targets[@]})) || mapfile -t targets < <("$build_dir/tests/fuzz/fuzz" --list)

for target in "${targets[@]}"; do
    echo "fuzz.sh: $target" >&2
    mkdir -p "$build_dir/corpus/$target"
    "$build_dir/tests/fuzz/fuzz" --target="$target" -artifact_prefix="$build_dir/$target-" \
        "${options[@]}" "$build_dir/corpus/$target"
done
