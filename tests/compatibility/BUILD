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
    name = "releases",
    srcs = glob(["0.*/*"]),
    visibility = ["//tests/farm:__pkg__"],
)

filegroup(
    name = "adapted",
    srcs = glob(["adapted/*"]),
    visibility = ["//tests/api:__pkg__"],
)
