load("//tools:kiln.bzl", "identity_sources", "kiln_library")

kiln_library(
    name = "loop",
    visibility = ["//compiler:users"],
    deps = [
        "//compiler/ir",
        "//protocol:cpu_features",
    ],
)

identity_sources()
