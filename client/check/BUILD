load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "check",
    deps = [
        "//base",
        "//base:digest",
        "//client/build",
        "//client/report",
        "//client/rpc",
        "//compiler/ir",
        "//compiler/loop",
        "//compiler/onnx",
        "//compiler/passes",
        "//compiler/passes:manager",
        "//compiler/reference",
        "//compiler/tuning",
        "//protocol/bundle",
        "//protocol/schema",
        "//protocol/signing",
        "//runtime:session",
        "//worker/jobs",
    ],
)
