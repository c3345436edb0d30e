load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "auth",
    deps = [
        "//artifacts/store",
        "//base",
        "//base:log",
        "//protocol/transport",
    ],
)
