filegroup(
    name = "benchmarks",
    srcs = glob(["*.py"]),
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
