load("//tools:kiln.bzl", "kiln_library", "kiln_test")

kiln_library(
    name = "partition",
    deps = [
        "//base",
        "//base:digest",
        "//compiler/ir",
        "//compiler/onnx",
        "//compiler/operators",
        "//third_party:onnx",
    ],
)

kiln_test(
    name = "partition_test",
    deps = [
        ":partition",
        "//base",
        "//compiler/onnx",
    ],
)
