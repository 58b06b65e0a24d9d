#!/bin/bash
# Checks a built wheel on a GPU, without a network: benches/gpu.sh WHEEL [tests] [sanitizer] [race]
# With no stage named it runs all three. It needs pytest, pytest-xdist, SciPy, torch and CuPy.
set -u
wheel=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
"$python" -m zipfile --extract "$wheel" "$site" || exit
export PYTHONPATH=$site PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1
# The tests would only skip.
"$python" -c "import seraplot; seraplot.PCA(1, device='cuda').fit([[0], [1]])" || exit

pytest=("$python" -m pytest -q --tb=short -p no:cacheprovider -p no:benchmark)

tests() {
    local status=0 route ignored
    mapfile -t ignored < <("${pytest[@]}" --collect-only tests 2>&1 |
        sed -n '/test_cuda/!s/^ERROR \(tests[^ ]*\).*/--ignore=\1/p')
    echo "Files that need packages which are missing here: ${ignored[*]#--ignore=}"
    # The inputs of the tests are small, so they reach the fused kernels only where those are asked for.
    for route in cublas fused; do
        SERAPLOT_CUDA_PRODUCTS=$route "${pytest[@]}" -n 8 -k "cuda or torch" "${ignored[@]}" tests || status=1
    done
    return $status
}

sanitizer() {
    # Asking whether an event has passed returns an error code until it has.
    local check=(compute-sanitizer --error-exitcode 1 --report-api-errors no)
    local passes="tiling or (streamed and krylov and f32) or (outlier and f64 and auto)"
    "${check[@]}" --tool memcheck "${pytest[@]}" tests/test_cuda.py \
        -k "$passes or (eigensolvers and (264 or 1025-distinct))" &&
        "${check[@]}" --tool racecheck --kernel-name regex='^(product|column_|reduce|eigen)' \
            "${pytest[@]}" tests/test_cuda.py -k "tiling and C-covariance and (1100 or 1200)"
}

race() {
    "$python" benches/gpu_race.py
}

failed=0
for stage in ${*:-tests sanitizer race}; do
    echo "== $stage"
    "$stage" || failed=1
done
exit $failed
