load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "worker",
    deps = [
        "//compiler/loop",
        "//protocol/schema",
        "//worker/jobs",
        "//worker/process",
    ],
)
