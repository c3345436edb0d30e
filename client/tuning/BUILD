load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "tuning",
    deps = [
        "//base:digest",
        "//client/build",
        "//client/check",
        "//client/rpc",
        "//compiler/ir",
        "//compiler/launch",
        "//compiler/loop",
        "//compiler/schedule",
        "//compiler/tuning",
        "//protocol/bundle",
        "//protocol/schema",
        "//worker/jobs",
    ],
)
