load("//tools:kiln.bzl", "kiln_test")

kiln_test(
    name = "results_test",
    srcs = [
        "control_flow_test.cc",
        "math_test.cc",
        "open_dimensions_test.cc",
        "products_test.cc",
        "semantics_test.cc",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//compiler/codegen",
        "//compiler/loop",
        "//compiler/onnx",
        "//compiler/reference",
        "//compiler/schedule",
        "//tests/support:harness",
    ],
)

kiln_test(
    name = "generators_test",
    size = "large",
    srcs = [
        "attention_test.cc",
        "merged_products_test.cc",
        "packed_products_test.cc",
        "rewrites_test.cc",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//compiler/ir",
        "//compiler/loop",
        "//compiler/reference",
        "//compiler/schedule",
        "//tests/support:harness",
    ],
)

kiln_test(
    name = "random_graph_test",
    size = "large",
    srcs = [
        "random_graph.cc",
        "random_graph.h",
        "random_graph_test.cc",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//compiler/ir",
        "//compiler/loop",
        "//compiler/reference",
        "//compiler/schedule",
        "//tests/support:harness",
    ],
)
