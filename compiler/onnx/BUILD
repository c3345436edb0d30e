load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

kiln_library(
    name = "onnx",
    deps = [
        "//base",
        "//base:digest",
        "//compiler/ir",
        "//compiler/operators",
        "//protocol/bundle",
        "//protocol/checkpoint",
        "//third_party:onnx",
    ],
)

identity_sources()

kiln_test(
    name = "onnx_test",
    deps = [
        ":onnx",
        "//base",
        "//base:digest",
        "//compiler/ir",
    ],
)
