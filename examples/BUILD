load("//tools:kiln_model.bzl", "kiln_model")

exports_files(["run_perceptron.c"])

kiln_model(
    name = "perceptron",
    model = "perceptron.onnxtxt",
    target = "x86-64-v2",
    visibility = ["//tests:__subpackages__"],
)

kiln_model(
    name = "attention_for_gpu",
    flags = ["--dim=tokens=32"],
    model = "attention.onnxtxt",
    target = "cuda-sm_90",
)

filegroup(
    name = "examples",
    srcs = glob([
        "*.onnxtxt",
        "*.toml",
    ]),
    visibility = ["//tests:__subpackages__"],
)

filegroup(
    name = "language",
    srcs = [
        "chat.py",
        "transcribe.py",
    ],
    visibility = ["//tests:__subpackages__"],
)

cc_binary(
    name = "run_perceptron",
    srcs = ["run_perceptron.c"],
    args = ["$(rootpath :perceptron)"],
    data = [":perceptron"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//runtime"],
)

cc_binary(
    name = "build_graph",
    srcs = ["build_graph.cc"],
    deps = ["//cpp:kiln"],
)
