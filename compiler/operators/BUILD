load("//tools:kiln.bzl", "identity_sources", "kiln_library")

kiln_library(
    name = "operators",
    deps = [
        "//base",
        "//compiler/ir",
        "//compiler/reference",
        "//protocol/bundle",
    ],
)

identity_sources()
