load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "storage",
    deps = [
        "//artifacts/store",
        "//base",
        "//base:log",
        "//protocol/schema",
        "//protocol/transport",
    ],
)
