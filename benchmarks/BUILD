filegroup(
    name = "benchmarks",
    srcs = glob(["*.py"]),
    visibility = ["//tests:__pkg__"],
)

cc_binary(
    name = "trivial_workers",
    srcs = ["trivial_workers.cc"],
    deps = ["//tools/client"],
)

cc_binary(
    name = "fma_peak",
    srcs = ["fma_peak.cc"],
)
