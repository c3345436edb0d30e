filegroup(
    name = "benchmarks",
    srcs = glob(["*.py"]),
    visibility = ["//tests:__pkg__"],
)
