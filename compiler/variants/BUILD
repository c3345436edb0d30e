load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "variants",
    deps = [
        "//base",
        "//compiler/ir",
        "//compiler/onnx",
        "//protocol/bundle",
        "//protocol/checkpoint",
        "//third_party:onnx",
    ],
)
