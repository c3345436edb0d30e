load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "registry",
    deps = [
        "//artifacts/remote",
        "//base",
        "//base:digest",
        "//client/rpc",
        "//compiler/loop",
        "//protocol/schema",
        "//runtime:session",
    ],
)
