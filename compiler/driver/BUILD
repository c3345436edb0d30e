load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

kiln_library(
    name = "driver",
    deps = [
        "//base",
        "//base:digest",
        "//compiler/codegen",
        "//compiler/ir",
        "//compiler/launch",
        "//compiler/loop",
        "//compiler/onnx",
        "//compiler/passes",
        "//compiler/passes:manager",
        "//compiler/schedule",
        "//compiler/tuning",
        "//fusion",
        "//protocol/schema",
    ],
)

identity_sources()

kiln_test(
    name = "driver_test",
    deps = [
        ":driver",
        "//base",
        "//base:digest",
        "//compiler/onnx",
    ],
)
