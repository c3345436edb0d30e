load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

kiln_library(
    name = "launch",
    deps = [
        "//base",
        "//compiler/codegen",
        "//compiler/ir",
        "//compiler/loop",
        "//protocol/bundle",
        "//protocol/schema",
    ],
)

identity_sources()

kiln_test(
    name = "launch_test",
    deps = [
        ":launch",
        "//base",
        "//compiler/ir",
        "//protocol/bundle",
    ],
)
