filegroup(
    name = "examples",
    srcs = glob([
        "*.onnxtxt",
        "*.toml",
    ]),
    visibility = ["//tests:__pkg__"],
)

cc_binary(
    name = "run_perceptron",
    srcs = ["run_perceptron.c"],
    visibility = ["//tests:__pkg__"],
    deps = ["//runtime"],
)
