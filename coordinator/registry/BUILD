load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "registry",
    deps = [
        "//base",
        "//base:log",
        "//coordinator/auth",
        "//coordinator/storage",
        "//protocol/schema",
    ],
)
