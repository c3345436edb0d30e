load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "registry",
    deps = [
        "//base",
        "//coordinator/auth",
        "//coordinator/storage",
        "//protocol/schema",
    ],
)
