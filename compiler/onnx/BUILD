load("//tools:kiln.bzl", "identity_sources", "kiln_library")

kiln_library(
    name = "onnx",
    visibility = ["//compiler:users"],
    deps = [
        "//compiler/reference",
        "//protocol:describe",
        "//protocol:mapped_file",
        "//third_party:onnx",
    ],
)

identity_sources()
