load("//tools:kiln.bzl", "identity_sources", "kiln_library")

kiln_library(
    name = "schedule",
    visibility = ["//compiler:users"],
    deps = ["//compiler/loop"],
)

identity_sources()
