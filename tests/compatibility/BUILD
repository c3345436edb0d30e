load("//tools:kiln.bzl", "python_test")

python_test(
    name = "compatibility_test",
    data = glob(["*/**"]) + [
        "model.onnxtxt",
        "//integrations/onnxruntime:libkiln_onnxruntime.so",
    ],
    environment = "conformance",
)

filegroup(
    name = "adapted",
    srcs = glob(["adapted/*"]),
    visibility = ["//tests/api:__pkg__"],
)
