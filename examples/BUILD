exports_files(["run_perceptron.c"])

filegroup(
    name = "examples",
    srcs = glob([
        "*.onnxtxt",
        "*.toml",
    ]),
    visibility = ["//tests:__subpackages__"],
)

cc_binary(
    name = "run_perceptron",
    srcs = ["run_perceptron.c"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//runtime"],
)
