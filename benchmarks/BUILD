filegroup(
    name = "benchmarks",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    visibility = ["//tests:__subpackages__"],
)

cc_binary(
    name = "trivial_workers",
    srcs = ["trivial_workers.cc"],
    deps = [
        "//client/rpc",
        "//compiler/loop",
        "//protocol/schema",
    ],
)

cc_binary(
    name = "fma_peak",
    srcs = ["fma_peak.cc"],
)

sh_test(
    name = "spread_test",
    srcs = ["//tests/support:run_pytest.sh"],
    args = [
        "conformance",
        "$(rootpath spread_test.py)",
    ],
    data = [
        "spread.py",
        "spread_test.py",
        "//tools:environment",
    ],
    tags = [
        "conformance",
        "local",
    ],
)
