load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "report",
    deps = [
        "//base",
        "//base:digest",
        "//protocol/bundle",
        "//protocol/schema",
        "//protocol/signing",
        "//runtime:session",
    ],
)
