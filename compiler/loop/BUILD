load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

kiln_library(
    name = "loop",
    deps = [
        "//base",
        "//compiler/ir",
        "//protocol/bundle",
    ],
)

identity_sources()

kiln_test(
    name = "loop_test",
    deps = [
        ":loop",
        "//compiler/ir",
    ],
)
