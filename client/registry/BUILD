load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "registry",
    deps = [
        "//artifacts/bundle",
        "//artifacts/remote",
        "//base",
        "//base:digest",
        "//client/rpc",
        "//compiler/loop",
        "//protocol/bundle",
        "//protocol/schema",
        "//runtime:session",
    ],
)
