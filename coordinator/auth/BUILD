load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "auth",
    deps = [
        "//artifacts/store",
        "//base",
        "//coordinator/storage",
        "//protocol/transport",
    ],
)
