load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

kiln_library(
    name = "fusion",
    deps = [
        "//compiler/ir",
        "//compiler/passes:manager",
    ],
)

identity_sources()

kiln_test(
    name = "fusion_test",
    deps = [
        ":fusion",
        "//compiler/ir",
    ],
)
