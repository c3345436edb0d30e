load("//tools:kiln.bzl", "identity_sources", "kiln_library")

kiln_library(
    name = "reference",
    deps = ["//compiler/ir"],
)

identity_sources()
