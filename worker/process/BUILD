load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "process",
    deps = [
        "//base",
        "//protocol/schema",
        "//protocol/transport",
    ],
)
