load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "rpc",
    deps = [
        "//base",
        "//protocol/http",
        "//protocol/schema",
        "//protocol/signing",
        "//protocol/transport",
    ],
)
