load("//tools:kiln.bzl", "identity_sources", "kiln_library")

kiln_library(
    name = "launch",
    visibility = ["//compiler:users"],
    deps = [
        "//compiler/codegen",
        "//protocol:jobs_schema",
    ],
)

identity_sources()
